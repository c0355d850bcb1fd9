// RUN: qopt-opt %s --qopt-normalize | FileCheck %s

// CHECK-LABEL: @identities(
// CHECK-NEXT:    return %arg0
func.func @identities(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %c1 = "qopt.splat"() {value = 1.0} : () -> tensor<4x64xf32>
  %a = arith.mulf %c1, %x : tensor<4x64xf32>
  %b = arith.divf %a, %c1 : tensor<4x64xf32>
  %c0 = "qopt.splat"() {value = 0.0} : () -> tensor<4x64xf32>
  %c = arith.subf %b, %c0 : tensor<4x64xf32>
  return %c : tensor<4x64xf32>
}

// -0 + 0 is 0.
// CHECK-LABEL: @negative_adding_zero(
// CHECK:         arith.addf
func.func @negative_adding_zero(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %c0 = "qopt.splat"() {value = 0.0} : () -> tensor<4x64xf32>
  %a = arith.addf %x, %c0 : tensor<4x64xf32>
  return %a : tensor<4x64xf32>
}

// CHECK-LABEL: @bound_by_clamp(
// CHECK:         "qopt.clamp"(%arg0) {min = 5.0
// CHECK-NEXT:    "qopt.clamp"({{.*}}) {max = 2.0
func.func @bound_by_clamp(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %c0_5 = "qopt.splat"() {value = 0.5} : () -> tensor<4x64xf32>
  %a = arith.maximumf %x, %c0_5 : tensor<4x64xf32>
  %c2 = "qopt.splat"() {value = 2.0} : () -> tensor<4x64xf32>
  %b = arith.minimumf %a, %c2 : tensor<4x64xf32>
  return %b : tensor<4x64xf32>
}

// CHECK-LABEL: @negative_bound_of_zero(
// CHECK:         arith.maximumf
func.func @negative_bound_of_zero(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %c0 = "qopt.splat"() {value = 0.0} : () -> tensor<4x64xf32>
  %a = arith.maximumf %x, %c0 : tensor<4x64xf32>
  return %a : tensor<4x64xf32>
}

// CHECK-LABEL: @widening_casts_merge(
// CHECK-NEXT:    "qopt.cast"(%arg0) : (tensor<4xf8E4M3FN>) -> tensor<4xf32>
// CHECK-NEXT:    return
func.func @widening_casts_merge(%x: tensor<4xf8E4M3FN>) -> tensor<4xf32> {
  %a = "qopt.cast"(%x) : (tensor<4xf8E4M3FN>) -> tensor<4xbf16>
  %b = "qopt.cast"(%a) : (tensor<4xbf16>) -> tensor<4xf32>
  return %b : tensor<4xf32>
}

// CHECK-LABEL: @negative_rounding_stays(
// CHECK:         -> tensor<4xf16>
// CHECK-NEXT:    -> tensor<4xf32>
func.func @negative_rounding_stays(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = "qopt.cast"(%x) : (tensor<4xf32>) -> tensor<4xf16>
  %b = "qopt.cast"(%a) : (tensor<4xf16>) -> tensor<4xf32>
  return %b : tensor<4xf32>
}

// CHECK-LABEL: @bitcasts_merge(
// CHECK-NEXT:    return %arg0
func.func @bitcasts_merge(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = "qopt.bitcast"(%x) : (tensor<4xf32>) -> tensor<4xi32>
  %b = "qopt.bitcast"(%a) : (tensor<4xi32>) -> tensor<4xf32>
  return %b : tensor<4xf32>
}

// CHECK-LABEL: @negative_bitcasts_of_other_widths(
// CHECK:         qopt.bitcast
// CHECK-NEXT:    qopt.bitcast
func.func @negative_bitcasts_of_other_widths(%x: tensor<4xf32>) -> tensor<8xi16> {
  %a = "qopt.bitcast"(%x) : (tensor<4xf32>) -> tensor<16xui8>
  %b = "qopt.bitcast"(%a) : (tensor<16xui8>) -> tensor<8xi16>
  return %b : tensor<8xi16>
}

// CHECK-LABEL: @clamp_saturates(
// CHECK-NEXT:    "qopt.cast"(%arg0) {saturate}
func.func @clamp_saturates(%x: tensor<4x64xf32>) -> tensor<4x64xf8E4M3FN> {
  %a = "qopt.clamp"(%x) {min = -448.0, max = 448.0} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %b = "qopt.cast"(%a) : (tensor<4x64xf32>) -> tensor<4x64xf8E4M3FN>
  return %b : tensor<4x64xf8E4M3FN>
}

// CHECK-LABEL: @negative_tighter_clamp(
// CHECK-NEXT:    qopt.clamp
func.func @negative_tighter_clamp(%x: tensor<4x64xf32>) -> tensor<4x64xf8E4M3FN> {
  %a = "qopt.clamp"(%x) {min = -240.0, max = 240.0} : (tensor<4x64xf32>) -> tensor<4x64xf32>
  %b = "qopt.cast"(%a) : (tensor<4x64xf32>) -> tensor<4x64xf8E4M3FN>
  return %b : tensor<4x64xf8E4M3FN>
}

// CHECK-LABEL: @absmax_of_a_blocked_view(
// CHECK-NEXT:    %[[WIDE:.+]] = "qopt.cast"(%arg0)
// CHECK-NEXT:    "qopt.reduce"(%[[WIDE]]) {block = array<i64: 1, 32>, kind = "absmax"}
// CHECK-NEXT:    return
func.func @absmax_of_a_blocked_view(%x: tensor<4x64xbf16>) -> tensor<4x2xf32> {
  %a = "qopt.reshape"(%x) : (tensor<4x64xbf16>) -> tensor<4x2x32xbf16>
  %b = math.absf %a : tensor<4x2x32xbf16>
  %c = "qopt.reduce"(%b) {kind = "max", block = array<i64: 1, 1, 0>}
      : (tensor<4x2x32xbf16>) -> tensor<4x2x1xbf16>
  %d = "qopt.reshape"(%c) : (tensor<4x2x1xbf16>) -> tensor<4x2xbf16>
  %e = "qopt.cast"(%d) : (tensor<4x2xbf16>) -> tensor<4x2xf32>
  return %e : tensor<4x2xf32>
}

// CHECK-LABEL: @negative_min_of_abs(
// CHECK:         math.absf
// CHECK:         kind = "min"
func.func @negative_min_of_abs(%x: tensor<4x64xf32>) -> tensor<4x1xf32> {
  %b = math.absf %x : tensor<4x64xf32>
  %c = "qopt.reduce"(%b) {kind = "min", block = array<i64: 1, 0>}
      : (tensor<4x64xf32>) -> tensor<4x1xf32>
  return %c : tensor<4x1xf32>
}

// CHECK-LABEL: @absmax_of_range(
// CHECK-NEXT:    kind = "absmax"
// CHECK-NEXT:    return
func.func @absmax_of_range(%x: tensor<4x64xf32>) -> tensor<4x1xf32> {
  %lo = "qopt.reduce"(%x) {kind = "min", block = array<i64: 1, 0>}
      : (tensor<4x64xf32>) -> tensor<4x1xf32>
  %hi = "qopt.reduce"(%x) {kind = "max", block = array<i64: 1, 0>}
      : (tensor<4x64xf32>) -> tensor<4x1xf32>
  %c0 = "qopt.splat"() {value = 0.0} : () -> tensor<4x1xf32>
  %a = arith.minimumf %lo, %c0 : tensor<4x1xf32>
  %b = arith.negf %a : tensor<4x1xf32>
  %c = arith.maximumf %hi, %c0 : tensor<4x1xf32>
  %d = arith.maximumf %b, %c : tensor<4x1xf32>
  return %d : tensor<4x1xf32>
}

// CHECK-LABEL: @negative_widened_sum(
// CHECK-NEXT:    qopt.reduce
// CHECK-NEXT:    qopt.cast
func.func @negative_widened_sum(%x: tensor<4x64xf32>) -> tensor<4x1xf64> {
  %a = "qopt.reduce"(%x) {kind = "sum", block = array<i64: 1, 0>}
      : (tensor<4x64xf32>) -> tensor<4x1xf32>
  %b = "qopt.cast"(%a) : (tensor<4x1xf32>) -> tensor<4x1xf64>
  return %b : tensor<4x1xf64>
}

// CHECK-LABEL: @negative_blocks_across_the_reshape(
// CHECK-NEXT:    qopt.reshape
// CHECK-NEXT:    qopt.reduce
func.func @negative_blocks_across_the_reshape(%x: tensor<3x4xf32>) -> tensor<4x1xf32> {
  %a = "qopt.reshape"(%x) : (tensor<3x4xf32>) -> tensor<4x3xf32>
  %b = "qopt.reduce"(%a) {kind = "max", block = array<i64: 1, 0>}
      : (tensor<4x3xf32>) -> tensor<4x1xf32>
  return %b : tensor<4x1xf32>
}

// CHECK-LABEL: @constants_become_one_splat(
// CHECK-NEXT:    "qopt.splat"() {value = 2.000000e+00 : f64} : () -> tensor<2xf32>
// CHECK-NEXT:    return
func.func @constants_become_one_splat() -> tensor<2xf32> {
  %a = arith.constant dense<2.0> : tensor<1xf32>
  %b = "qopt.splat"() {value = 1.0 : f32} : () -> tensor<1xf32>
  %c = arith.addf %b, %b : tensor<1xf32>
  %d = tensor.concat dim(0) %a, %c : (tensor<1xf32>, tensor<1xf32>) -> tensor<2xf32>
  return %d : tensor<2xf32>
}

// CHECK-LABEL: @negative_different_splats(
// CHECK:         tensor.concat
func.func @negative_different_splats() -> tensor<2xf32> {
  %a = "qopt.splat"() {value = 1.0} : () -> tensor<1xf32>
  %b = "qopt.splat"() {value = 2.0} : () -> tensor<1xf32>
  %d = tensor.concat dim(0) %a, %b : (tensor<1xf32>, tensor<1xf32>) -> tensor<2xf32>
  return %d : tensor<2xf32>
}

// CHECK-LABEL: @transposes_cancel(
// CHECK-NEXT:    return %arg0
func.func @transposes_cancel(%x: tensor<4x64xf32>) -> tensor<4x64xf32> {
  %a = "qopt.transpose"(%x) {permutation = array<i64: 1, 0>}
      : (tensor<4x64xf32>) -> tensor<64x4xf32>
  %b = "qopt.transpose"(%a) {permutation = array<i64: 1, 0>}
      : (tensor<64x4xf32>) -> tensor<4x64xf32>
  return %b : tensor<4x64xf32>
}

// CHECK-LABEL: @once_for_each_block(
// CHECK-NEXT:    math.rsqrt %arg0 : tensor<4x2xf32>
// CHECK-NEXT:    qopt.broadcast
func.func @once_for_each_block(%s: tensor<4x2xf32>) -> tensor<4x64xf32> {
  %a = "qopt.broadcast"(%s) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  %b = math.rsqrt %a : tensor<4x64xf32>
  return %b : tensor<4x64xf32>
}

// CHECK-LABEL: @negative_blocks_differ(
// CHECK:         arith.mulf {{.*}} : tensor<4x64xf32>
func.func @negative_blocks_differ(%s: tensor<4x1xf32>, %t: tensor<1x64xf32>) -> tensor<4x64xf32> {
  %a = "qopt.broadcast"(%s) {block = array<i64: 1, 0>} : (tensor<4x1xf32>) -> tensor<4x64xf32>
  %b = "qopt.broadcast"(%t) {block = array<i64: 0, 1>} : (tensor<1x64xf32>) -> tensor<4x64xf32>
  %c = arith.mulf %a, %b : tensor<4x64xf32>
  return %c : tensor<4x64xf32>
}

// CHECK-LABEL: @plain_operands(
// CHECK-NEXT:    "qopt.dequantize"(%arg0, %arg1)
// CHECK-SAME:    scale_format = "bf16"}
func.func @plain_operands(%c: tensor<4x64xi8>, %s: tensor<4x1xbf16>) -> tensor<4x64xf32> {
  %w = "qopt.cast"(%s) : (tensor<4x1xbf16>) -> tensor<4x1xf32>
  %z = "qopt.splat"() {value = 0} : () -> tensor<4x1xi8>
  %d = "qopt.dequantize"(%c, %w, %z) {quantizer = {format = "i8", block = array<i64: 1, 0>, zero_point = "after_rounding"}}
      : (tensor<4x64xi8>, tensor<4x1xf32>, tensor<4x1xi8>) -> tensor<4x64xf32>
  return %d : tensor<4x64xf32>
}

// CHECK-LABEL: @negative_rounded_scale_and_zero_point(
// CHECK:         qopt.cast
// CHECK:         zero_point = "after_rounding"
func.func @negative_rounded_scale_and_zero_point(%c: tensor<4x64xi8>, %s: tensor<4x1xf64>)
    -> tensor<4x64xf32> {
  %w = "qopt.cast"(%s) : (tensor<4x1xf64>) -> tensor<4x1xf32>
  %z = "qopt.splat"() {value = 3} : () -> tensor<4x1xi8>
  %d = "qopt.dequantize"(%c, %w, %z) {quantizer = {format = "i8", block = array<i64: 1, 0>, zero_point = "after_rounding"}}
      : (tensor<4x64xi8>, tensor<4x1xf32>, tensor<4x1xi8>) -> tensor<4x64xf32>
  return %d : tensor<4x64xf32>
}
