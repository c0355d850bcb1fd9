// RUN: qopt-opt %s --qopt-raise | FileCheck %s
// Raising changes no bit.
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry

// CHECK-LABEL: @fp8(
// CHECK-NEXT:    "qopt.quantize"(%arg0, %arg1) {quantizer = {block = array<i64: 1, 32>, format = "e4m3", saturate = false}}
func.func @fp8(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %y = arith.divf %x, %b : tensor<4x64xf32>
  %q = "qopt.cast"(%y) : (tensor<4x64xf32>) -> tensor<4x64xf8E4M3FN>
  return %q : tensor<4x64xf8E4M3FN>
}

// CHECK-LABEL: @negative_rounded_in_between(
// CHECK-NOT:     qopt.quantize
func.func @negative_rounded_in_between(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>)
    -> tensor<4x64xf8E4M3FN> {
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %y = arith.divf %x, %b : tensor<4x64xf32>
  %h = "qopt.cast"(%y) : (tensor<4x64xf32>) -> tensor<4x64xbf16>
  %q = "qopt.cast"(%h) : (tensor<4x64xbf16>) -> tensor<4x64xf8E4M3FN>
  return %q : tensor<4x64xf8E4M3FN>
}

// CHECK-LABEL: @reciprocal(
// CHECK-NEXT:    "qopt.quantize"(%arg0, %arg1) {quantizer = {apply = "reciprocal"
// CHECK-SAME:    code_min = -1.27
func.func @reciprocal(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xi8> {
  %c1 = "qopt.splat"() {value = 1.0} : () -> tensor<4x2xf32>
  %i = arith.divf %c1, %s : tensor<4x2xf32>
  %b = "qopt.broadcast"(%i) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %y = arith.mulf %x, %b : tensor<4x64xf32>
  %r = math.roundeven %y : tensor<4x64xf32>
  %c = "qopt.clamp"(%r) {min = -127.0, max = 127.0} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %q = "qopt.cast"(%c) : (tensor<4x64xf32>) -> tensor<4x64xi8>
  return %q : tensor<4x64xi8>
}

// CHECK-LABEL: @negative_not_a_reciprocal(
// CHECK:         apply = "multiply"
func.func @negative_not_a_reciprocal(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xi8> {
  %c2 = "qopt.splat"() {value = 2.0} : () -> tensor<4x2xf32>
  %i = arith.divf %c2, %s : tensor<4x2xf32>
  %b = "qopt.broadcast"(%i) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %y = arith.mulf %x, %b : tensor<4x64xf32>
  %r = math.roundeven %y : tensor<4x64xf32>
  %c = "qopt.clamp"(%r) {min = -127.0, max = 127.0} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %q = "qopt.cast"(%c) : (tensor<4x64xf32>) -> tensor<4x64xi8>
  return %q : tensor<4x64xi8>
}

// CHECK-LABEL: @clamped_first(
// CHECK-NEXT:    qopt.quantize
// CHECK-SAME:    code_max = 7.0
func.func @clamped_first(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xi8> {
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %y = arith.divf %x, %b : tensor<4x64xf32>
  %c = "qopt.clamp"(%y) {min = -8.0, max = 7.0} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %r = math.roundeven %c : tensor<4x64xf32>
  %q = "qopt.cast"(%r) : (tensor<4x64xf32>) -> tensor<4x64xi8>
  return %q : tensor<4x64xi8>
}

// CHECK-LABEL: @negative_codes_wrap(
// CHECK-NOT:     qopt.quantize
func.func @negative_codes_wrap(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xi8> {
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %y = arith.divf %x, %b : tensor<4x64xf32>
  %r = math.roundeven %y : tensor<4x64xf32>
  %c = "qopt.clamp"(%r) {min = -127.0, max = 200.0} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %q = "qopt.cast"(%c) : (tensor<4x64xf32>) -> tensor<4x64xi8>
  return %q : tensor<4x64xi8>
}

// CHECK-LABEL: @zero_point_after(
// CHECK-NEXT:    "qopt.quantize"(%arg0, %arg1, %arg2)
// CHECK-SAME:    "after_rounding"
func.func @zero_point_after(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>, %z: tensor<4x2xi8>)
    -> tensor<4x64xi8> {
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %zf = "qopt.cast"(%z) : (tensor<4x2xi8>) -> tensor<4x2xf32>
  %zb = "qopt.broadcast"(%zf) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %y = arith.divf %x, %b : tensor<4x64xf32>
  %r = math.roundeven %y : tensor<4x64xf32>
  %a = arith.addf %r, %zb : tensor<4x64xf32>
  %c = "qopt.clamp"(%a) {min = -127.0, max = 127.0} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %q = "qopt.cast"(%c) : (tensor<4x64xf32>) -> tensor<4x64xi8>
  return %q : tensor<4x64xi8>
}

// CHECK-LABEL: @zero_point_before(
// CHECK-NEXT:    qopt.quantize
// CHECK-SAME:    "before_rounding"
func.func @zero_point_before(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>, %z: tensor<4x2xi8>)
    -> tensor<4x64xi8> {
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %zf = "qopt.cast"(%z) : (tensor<4x2xi8>) -> tensor<4x2xf32>
  %zb = "qopt.broadcast"(%zf) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %y = arith.divf %x, %b : tensor<4x64xf32>
  %a = arith.addf %y, %zb : tensor<4x64xf32>
  %r = math.roundeven %a : tensor<4x64xf32>
  %c = "qopt.clamp"(%r) {min = -127.0, max = 127.0} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %q = "qopt.cast"(%c) : (tensor<4x64xf32>) -> tensor<4x64xi8>
  return %q : tensor<4x64xi8>
}

// CHECK-LABEL: @negative_fractional_zero_point(
// CHECK-NOT:     qopt.quantize
func.func @negative_fractional_zero_point(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>)
    -> tensor<4x64xi8> {
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %y = arith.divf %x, %b : tensor<4x64xf32>
  %c0_5 = "qopt.splat"() {value = 0.5} : () -> tensor<4x64xf32>
  %a = arith.addf %y, %c0_5 : tensor<4x64xf32>
  %r = math.roundeven %a : tensor<4x64xf32>
  %c = "qopt.clamp"(%r) {min = -127.0, max = 127.0} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %q = "qopt.cast"(%c) : (tensor<4x64xf32>) -> tensor<4x64xi8>
  return %q : tensor<4x64xi8>
}

// CHECK-LABEL: @dequantize(
// CHECK-NEXT:    "qopt.dequantize"(%arg0, %arg1, %arg2)
func.func @dequantize(%c: tensor<4x64xi8>, %s: tensor<4x2xf32>, %z: tensor<4x2xi8>)
    -> tensor<4x64xf32> {
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %zf = "qopt.cast"(%z) : (tensor<4x2xi8>) -> tensor<4x2xf32>
  %zb = "qopt.broadcast"(%zf) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %w = "qopt.cast"(%c) : (tensor<4x64xi8>) -> tensor<4x64xf32>
  %d = arith.subf %w, %zb : tensor<4x64xf32>
  %y = arith.mulf %d, %b : tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}

// CHECK-LABEL: @negative_wide_integers(
// CHECK-NOT:     qopt.dequantize
func.func @negative_wide_integers(%c: tensor<4x64xi32>, %s: tensor<4x2xf32>) -> tensor<4x64xf32> {
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %w = "qopt.cast"(%c) : (tensor<4x64xi32>) -> tensor<4x64xf32>
  %y = arith.mulf %w, %b : tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}

// CHECK-LABEL: @input_shift(
// CHECK-NEXT:    "qopt.matmul"(%arg0, %arg1)
// CHECK-NEXT:    return
func.func @input_shift(%x: tensor<4x64xi8>, %w: tensor<64x16xi8>) -> tensor<4x16xi32> {
  %a = "qopt.cast"(%x) : (tensor<4x64xi8>) -> tensor<4x64xi32>
  %c128 = "qopt.splat"() {value = 128} : () -> tensor<4x64xi32>
  %b = arith.addi %a, %c128 : tensor<4x64xi32>
  %u = "qopt.cast"(%b) : (tensor<4x64xi32>) -> tensor<4x64xui8>
  %p = "qopt.matmul"(%u, %w) : (tensor<4x64xui8>, tensor<64x16xi8>) -> tensor<4x16xi32>
  %v = "qopt.cast"(%w) : (tensor<64x16xi8>) -> tensor<64x16xi32>
  %sum = "qopt.reduce"(%v) {kind = "sum", block = array<i64: 0, 1>}
      : (tensor<64x16xi32>) -> tensor<1x16xi32>
  %c128_ = "qopt.splat"() {value = 128} : () -> tensor<1x16xi32>
  %k = arith.muli %sum, %c128_ : tensor<1x16xi32>
  %kb = "qopt.broadcast"(%k) {block = array<i64: 0, 1>} : (tensor<1x16xi32>) -> tensor<4x16xi32>
  %y = arith.subi %p, %kb : tensor<4x16xi32>
  return %y : tensor<4x16xi32>
}

// CHECK-LABEL: @negative_other_correction(
// CHECK:         arith.subi
func.func @negative_other_correction(%x: tensor<4x64xi8>, %w: tensor<64x16xi8>)
    -> tensor<4x16xi32> {
  %a = "qopt.cast"(%x) : (tensor<4x64xi8>) -> tensor<4x64xi32>
  %c128 = "qopt.splat"() {value = 128} : () -> tensor<4x64xi32>
  %b = arith.addi %a, %c128 : tensor<4x64xi32>
  %u = "qopt.cast"(%b) : (tensor<4x64xi32>) -> tensor<4x64xui8>
  %p = "qopt.matmul"(%u, %w) : (tensor<4x64xui8>, tensor<64x16xi8>) -> tensor<4x16xi32>
  %v = "qopt.cast"(%w) : (tensor<64x16xi8>) -> tensor<64x16xi32>
  %sum = "qopt.reduce"(%v) {kind = "sum", block = array<i64: 0, 1>}
      : (tensor<64x16xi32>) -> tensor<1x16xi32>
  %c127 = "qopt.splat"() {value = 127} : () -> tensor<1x16xi32>
  %k = arith.muli %sum, %c127 : tensor<1x16xi32>
  %kb = "qopt.broadcast"(%k) {block = array<i64: 0, 1>} : (tensor<1x16xi32>) -> tensor<4x16xi32>
  %y = arith.subi %p, %kb : tensor<4x16xi32>
  return %y : tensor<4x16xi32>
}
