// RUN: qopt-opt %s --qopt-raise | FileCheck %s
// Raising changes no bit.
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry

// CHECK-LABEL: @per_group(
// CHECK-NEXT:    "qopt.scale"(%arg0) {quantizer = {amax_min = 2.5
// CHECK-SAME:    divisor = 4.48
// CHECK-SAME:    format = "e4m3", rule = "amax"
func.func @per_group(%x: tensor<4x64xf32>) -> tensor<4x2xf32> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %a = "qopt.clamp"(%amax) {min = 0.25} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %c448 = "qopt.splat"() {value = 448.0} : () -> tensor<4x2xf32>
  %s = arith.divf %a, %c448 : tensor<4x2xf32>
  return %s : tensor<4x2xf32>
}

// CHECK-LABEL: @negative_unknown_divisor(
// CHECK-NOT:     qopt.scale
func.func @negative_unknown_divisor(%x: tensor<4x64xf32>) -> tensor<4x2xf32> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %c3 = "qopt.splat"() {value = 3.0} : () -> tensor<4x2xf32>
  %s = arith.divf %amax, %c3 : tensor<4x2xf32>
  return %s : tensor<4x2xf32>
}

// CHECK-LABEL: @asymmetric(
// CHECK-NEXT:    qopt.scale
// CHECK-SAME:    rule = "range", scale_min = 5.0
// CHECK-NEXT:    return
func.func @asymmetric(%x: tensor<4x64xf32>) -> tensor<4x1xf32> {
  %lo = "qopt.reduce"(%x) {kind = "min", block = array<i64: 1, 0>}
      : (tensor<4x64xf32>) -> tensor<4x1xf32>
  %hi = "qopt.reduce"(%x) {kind = "max", block = array<i64: 1, 0>}
      : (tensor<4x64xf32>) -> tensor<4x1xf32>
  %c0 = "qopt.splat"() {value = 0.0} : () -> tensor<4x1xf32>
  %a = arith.maximumf %hi, %c0 : tensor<4x1xf32>
  %b = arith.minimumf %lo, %c0 : tensor<4x1xf32>
  %c = arith.subf %a, %b : tensor<4x1xf32>
  %c255 = "qopt.splat"() {value = 255.0} : () -> tensor<4x1xf32>
  %d = arith.divf %c, %c255 : tensor<4x1xf32>
  %s = "qopt.clamp"(%d) {min = 0.5} : (tensor<4x1xf32>) -> tensor<4x1xf32>
  return %s : tensor<4x1xf32>
}

// CHECK-LABEL: @negative_range_without_zero(
// CHECK-NOT:     qopt.scale
func.func @negative_range_without_zero(%x: tensor<4x64xf32>) -> tensor<4x1xf32> {
  %lo = "qopt.reduce"(%x) {kind = "min", block = array<i64: 1, 0>}
      : (tensor<4x64xf32>) -> tensor<4x1xf32>
  %hi = "qopt.reduce"(%x) {kind = "max", block = array<i64: 1, 0>}
      : (tensor<4x64xf32>) -> tensor<4x1xf32>
  %c = arith.subf %hi, %lo : tensor<4x1xf32>
  %c255 = "qopt.splat"() {value = 255.0} : () -> tensor<4x1xf32>
  %d = arith.divf %c, %c255 : tensor<4x1xf32>
  return %d : tensor<4x1xf32>
}

// CHECK-LABEL: @nvfp4(
// CHECK:         "qopt.scale"(%arg0, %
// CHECK-SAME:    format = "e2m1", rule = "amax", scale_format = "e4m3", scale_max = 4.48
// CHECK-NEXT:    return
func.func @nvfp4(%x: tensor<4x64xf32>, %p: tensor<1x1xf32>) -> tensor<4x4xf8E4M3FN> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 16>}
      : (tensor<4x64xf32>) -> tensor<4x4xf32>
  %c6 = "qopt.splat"() {value = 6.0} : () -> tensor<4x4xf32>
  %a = arith.divf %amax, %c6 : tensor<4x4xf32>
  %b = "qopt.broadcast"(%p) {block = array<i64: 0, 0>} : (tensor<1x1xf32>) -> tensor<4x4xf32>
  %c = arith.divf %a, %b : tensor<4x4xf32>
  %d = "qopt.clamp"(%c) {min = 0.015625, max = 448.0} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %s = "qopt.cast"(%d) {saturate} : (tensor<4x4xf32>) -> tensor<4x4xf8E4M3FN>
  return %s : tensor<4x4xf8E4M3FN>
}

// CHECK-LABEL: @negative_unclamped_scale_is_used(
// CHECK:         qopt.scale
// CHECK-NEXT:    qopt.clamp
func.func @negative_unclamped_scale_is_used(%x: tensor<4x64xf32>)
    -> (tensor<4x2xf32>, tensor<4x2xf32>) {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %c6 = "qopt.splat"() {value = 6.0} : () -> tensor<4x2xf32>
  %a = arith.divf %amax, %c6 : tensor<4x2xf32>
  %s = "qopt.clamp"(%a) {min = 0.5} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return %a, %s : tensor<4x2xf32>, tensor<4x2xf32>
}

// CHECK-LABEL: @floor_log2(
// CHECK-NEXT:    qopt.scale
// CHECK-SAME:    rule = "floor_log2"
// CHECK-NOT:     math.
func.func @floor_log2(%x: tensor<4x64xf32>) -> (tensor<4x2xf32>, tensor<4x2xui8>) {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %a = "qopt.clamp"(%amax) {min = 1.1754943508222875E-38} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %l = math.log2 %a : tensor<4x2xf32>
  %f = math.floor %l : tensor<4x2xf32>
  %c127 = "qopt.splat"() {value = 127.0} : () -> tensor<4x2xf32>
  %g = arith.addf %f, %c127 : tensor<4x2xf32>
  %byte = "qopt.clamp"(%g) {min = 0.0, max = 254.0} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %e = arith.subf %byte, %c127 : tensor<4x2xf32>
  %step = math.exp2 %e : tensor<4x2xf32>
  %stored = "qopt.cast"(%byte) : (tensor<4x2xf32>) -> tensor<4x2xui8>
  return %step, %stored : tensor<4x2xf32>, tensor<4x2xui8>
}

// CHECK-LABEL: @negative_other_limit(
// CHECK-NOT:     qopt.scale
func.func @negative_other_limit(%x: tensor<4x64xf32>) -> (tensor<4x2xf32>, tensor<4x2xui8>) {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %a = "qopt.clamp"(%amax) {min = 1.1754943508222875E-38} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %l = math.log2 %a : tensor<4x2xf32>
  %f = math.floor %l : tensor<4x2xf32>
  %c127 = "qopt.splat"() {value = 127.0} : () -> tensor<4x2xf32>
  %g = arith.addf %f, %c127 : tensor<4x2xf32>
  %byte = "qopt.clamp"(%g) {min = 0.0, max = 200.0} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %e = arith.subf %byte, %c127 : tensor<4x2xf32>
  %step = math.exp2 %e : tensor<4x2xf32>
  %stored = "qopt.cast"(%byte) : (tensor<4x2xf32>) -> tensor<4x2xui8>
  return %step, %stored : tensor<4x2xf32>, tensor<4x2xui8>
}

// CHECK-LABEL: @mx_floor(
// CHECK-NEXT:    qopt.scale
// CHECK-SAME:    format = "e4m3", rule = "mx_floor", scale_format = "e8m0"
// CHECK-NEXT:    qopt.bitcast
func.func @mx_floor(%x: tensor<4x64xf32>) -> tensor<4x2xui8> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %bits = "qopt.bitcast"(%amax) : (tensor<4x2xf32>) -> tensor<4x2xi32>
  %c23 = "qopt.splat"() {value = 23} : () -> tensor<4x2xi32>
  %a = arith.shrsi %bits, %c23 : tensor<4x2xi32>
  %c255 = "qopt.splat"() {value = 255} : () -> tensor<4x2xi32>
  %b = arith.andi %a, %c255 : tensor<4x2xi32>
  %c127 = "qopt.splat"() {value = 127} : () -> tensor<4x2xi32>
  %e = arith.subi %b, %c127 : tensor<4x2xi32>
  %c8 = "qopt.splat"() {value = 8} : () -> tensor<4x2xi32>
  %c = arith.subi %e, %c8 : tensor<4x2xi32>
  %d = "qopt.clamp"(%c) {min = -127.0, max = 128.0} : (tensor<4x2xi32>) -> tensor<4x2xi32>
  %f = arith.addi %d, %c127 : tensor<4x2xi32>
  %byte = "qopt.cast"(%f) : (tensor<4x2xi32>) -> tensor<4x2xui8>
  %nan = arith.cmpf une, %amax, %amax : tensor<4x2xf32>
  %c255_ = "qopt.splat"() {value = 255} : () -> tensor<4x2xui8>
  %s = arith.select %nan, %c255_, %byte : tensor<4x2xi1>, tensor<4x2xui8>
  return %s : tensor<4x2xui8>
}

// CHECK-LABEL: @negative_nan_is_zero(
// CHECK-NOT:     qopt.scale
func.func @negative_nan_is_zero(%x: tensor<4x64xf32>) -> tensor<4x2xui8> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %bits = "qopt.bitcast"(%amax) : (tensor<4x2xf32>) -> tensor<4x2xi32>
  %c23 = "qopt.splat"() {value = 23} : () -> tensor<4x2xi32>
  %a = arith.shrsi %bits, %c23 : tensor<4x2xi32>
  %c255 = "qopt.splat"() {value = 255} : () -> tensor<4x2xi32>
  %b = arith.andi %a, %c255 : tensor<4x2xi32>
  %c127 = "qopt.splat"() {value = 127} : () -> tensor<4x2xi32>
  %e = arith.subi %b, %c127 : tensor<4x2xi32>
  %c8 = "qopt.splat"() {value = 8} : () -> tensor<4x2xi32>
  %c = arith.subi %e, %c8 : tensor<4x2xi32>
  %d = "qopt.clamp"(%c) {min = -127.0, max = 128.0} : (tensor<4x2xi32>) -> tensor<4x2xi32>
  %f = arith.addi %d, %c127 : tensor<4x2xi32>
  %byte = "qopt.cast"(%f) : (tensor<4x2xi32>) -> tensor<4x2xui8>
  %nan = arith.cmpf une, %amax, %amax : tensor<4x2xf32>
  %c0 = "qopt.splat"() {value = 0} : () -> tensor<4x2xui8>
  %s = arith.select %nan, %c0, %byte : tensor<4x2xi1>, tensor<4x2xui8>
  return %s : tensor<4x2xui8>
}

// CHECK-LABEL: @mx_ceil(
// CHECK-NEXT:    qopt.scale
// CHECK-SAME:    format = "e5m2", rule = "mx_ceil"
func.func @mx_ceil(%x: tensor<4x64xf32>) -> tensor<4x2xui8> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %bits = "qopt.bitcast"(%amax) : (tensor<4x2xf32>) -> tensor<4x2xi32>
  %c23 = "qopt.splat"() {value = 23} : () -> tensor<4x2xi32>
  %a = arith.shrsi %bits, %c23 : tensor<4x2xi32>
  %c255 = "qopt.splat"() {value = 255} : () -> tensor<4x2xi32>
  %b = arith.andi %a, %c255 : tensor<4x2xi32>
  %c127 = "qopt.splat"() {value = 127} : () -> tensor<4x2xi32>
  %e = arith.subi %b, %c127 : tensor<4x2xi32>
  %c8388607 = "qopt.splat"() {value = 8388607} : () -> tensor<4x2xi32>
  %m = arith.andi %bits, %c8388607 : tensor<4x2xi32>
  %c0 = "qopt.splat"() {value = 0} : () -> tensor<4x2xi32>
  %has = arith.cmpi sgt, %m, %c0 : tensor<4x2xi32>
  %one = "qopt.cast"(%has) : (tensor<4x2xi1>) -> tensor<4x2xi32>
  %up = arith.addi %e, %one : tensor<4x2xi32>
  %c15 = "qopt.splat"() {value = 15} : () -> tensor<4x2xi32>
  %c = arith.subi %up, %c15 : tensor<4x2xi32>
  %d = "qopt.clamp"(%c) {min = -127.0, max = 128.0} : (tensor<4x2xi32>) -> tensor<4x2xi32>
  %f = arith.addi %d, %c127 : tensor<4x2xi32>
  %byte = "qopt.cast"(%f) : (tensor<4x2xi32>) -> tensor<4x2xui8>
  %nan = arith.cmpf une, %amax, %amax : tensor<4x2xf32>
  %c255_ = "qopt.splat"() {value = 255} : () -> tensor<4x2xui8>
  %s = arith.select %nan, %c255_, %byte : tensor<4x2xi1>, tensor<4x2xui8>
  return %s : tensor<4x2xui8>
}

// CHECK-LABEL: @negative_always_rounds_up(
// CHECK-NOT:     qopt.scale
func.func @negative_always_rounds_up(%x: tensor<4x64xf32>) -> tensor<4x2xui8> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %bits = "qopt.bitcast"(%amax) : (tensor<4x2xf32>) -> tensor<4x2xi32>
  %c23 = "qopt.splat"() {value = 23} : () -> tensor<4x2xi32>
  %a = arith.shrsi %bits, %c23 : tensor<4x2xi32>
  %c255 = "qopt.splat"() {value = 255} : () -> tensor<4x2xi32>
  %b = arith.andi %a, %c255 : tensor<4x2xi32>
  %c127 = "qopt.splat"() {value = 127} : () -> tensor<4x2xi32>
  %e = arith.subi %b, %c127 : tensor<4x2xi32>
  %c8388607 = "qopt.splat"() {value = 8388607} : () -> tensor<4x2xi32>
  %m = arith.andi %bits, %c8388607 : tensor<4x2xi32>
  %c0 = "qopt.splat"() {value = 0} : () -> tensor<4x2xi32>
  %has = arith.cmpi sge, %m, %c0 : tensor<4x2xi32>
  %one = "qopt.cast"(%has) : (tensor<4x2xi1>) -> tensor<4x2xi32>
  %up = arith.addi %e, %one : tensor<4x2xi32>
  %c8 = "qopt.splat"() {value = 8} : () -> tensor<4x2xi32>
  %c = arith.subi %up, %c8 : tensor<4x2xi32>
  %d = "qopt.clamp"(%c) {min = -127.0, max = 128.0} : (tensor<4x2xi32>) -> tensor<4x2xi32>
  %f = arith.addi %d, %c127 : tensor<4x2xi32>
  %byte = "qopt.cast"(%f) : (tensor<4x2xi32>) -> tensor<4x2xui8>
  %nan = arith.cmpf une, %amax, %amax : tensor<4x2xf32>
  %c255_ = "qopt.splat"() {value = 255} : () -> tensor<4x2xui8>
  %s = arith.select %nan, %c255_, %byte : tensor<4x2xi1>, tensor<4x2xui8>
  return %s : tensor<4x2xui8>
}

// CHECK-LABEL: @mx_even(
// CHECK-NEXT:    qopt.scale
// CHECK-SAME:    format = "e2m1", rule = "mx_even"
func.func @mx_even(%x: tensor<4x64xf32>) -> tensor<4x2xui8> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %raw = "qopt.bitcast"(%amax) : (tensor<4x2xf32>) -> tensor<4x2xi32>
  %c2097152 = "qopt.splat"() {value = 2097152} : () -> tensor<4x2xi32>
  %carried = arith.addi %raw, %c2097152 : tensor<4x2xi32>
  %cm8388608 = "qopt.splat"() {value = -8388608} : () -> tensor<4x2xi32>
  %kept = arith.andi %carried, %cm8388608 : tensor<4x2xi32>
  %power = "qopt.bitcast"(%kept) : (tensor<4x2xi32>) -> tensor<4x2xf32>
  %was = arith.cmpf une, %amax, %amax : tensor<4x2xf32>
  %c0x7FF8000000000000 = "qopt.splat"() {value = 0x7FF8000000000000 : f64} : () -> tensor<4x2xf32>
  %rounded = arith.select %was, %c0x7FF8000000000000, %power : tensor<4x2xi1>, tensor<4x2xf32>
  %bits = "qopt.bitcast"(%rounded) : (tensor<4x2xf32>) -> tensor<4x2xi32>
  %c23 = "qopt.splat"() {value = 23} : () -> tensor<4x2xi32>
  %a = arith.shrsi %bits, %c23 : tensor<4x2xi32>
  %c255 = "qopt.splat"() {value = 255} : () -> tensor<4x2xi32>
  %b = arith.andi %a, %c255 : tensor<4x2xi32>
  %c127 = "qopt.splat"() {value = 127} : () -> tensor<4x2xi32>
  %e = arith.subi %b, %c127 : tensor<4x2xi32>
  %c2 = "qopt.splat"() {value = 2} : () -> tensor<4x2xi32>
  %c = arith.subi %e, %c2 : tensor<4x2xi32>
  %d = "qopt.clamp"(%c) {min = -127.0, max = 128.0} : (tensor<4x2xi32>) -> tensor<4x2xi32>
  %f = arith.addi %d, %c127 : tensor<4x2xi32>
  %byte = "qopt.cast"(%f) : (tensor<4x2xi32>) -> tensor<4x2xui8>
  %nan = arith.cmpf une, %rounded, %rounded : tensor<4x2xf32>
  %c255_ = "qopt.splat"() {value = 255} : () -> tensor<4x2xui8>
  %s = arith.select %nan, %c255_, %byte : tensor<4x2xi1>, tensor<4x2xui8>
  return %s : tensor<4x2xui8>
}

// CHECK-LABEL: @negative_addend_of_another_format(
// CHECK-NOT:     qopt.scale
func.func @negative_addend_of_another_format(%x: tensor<4x64xf32>) -> tensor<4x2xui8> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %raw = "qopt.bitcast"(%amax) : (tensor<4x2xf32>) -> tensor<4x2xi32>
  %c2097152 = "qopt.splat"() {value = 2097152} : () -> tensor<4x2xi32>
  %carried = arith.addi %raw, %c2097152 : tensor<4x2xi32>
  %cm8388608 = "qopt.splat"() {value = -8388608} : () -> tensor<4x2xi32>
  %kept = arith.andi %carried, %cm8388608 : tensor<4x2xi32>
  %power = "qopt.bitcast"(%kept) : (tensor<4x2xi32>) -> tensor<4x2xf32>
  %was = arith.cmpf une, %amax, %amax : tensor<4x2xf32>
  %c0x7FF8000000000000 = "qopt.splat"() {value = 0x7FF8000000000000 : f64} : () -> tensor<4x2xf32>
  %rounded = arith.select %was, %c0x7FF8000000000000, %power : tensor<4x2xi1>, tensor<4x2xf32>
  %bits = "qopt.bitcast"(%rounded) : (tensor<4x2xf32>) -> tensor<4x2xi32>
  %c23 = "qopt.splat"() {value = 23} : () -> tensor<4x2xi32>
  %a = arith.shrsi %bits, %c23 : tensor<4x2xi32>
  %c255 = "qopt.splat"() {value = 255} : () -> tensor<4x2xi32>
  %b = arith.andi %a, %c255 : tensor<4x2xi32>
  %c127 = "qopt.splat"() {value = 127} : () -> tensor<4x2xi32>
  %e = arith.subi %b, %c127 : tensor<4x2xi32>
  %c8 = "qopt.splat"() {value = 8} : () -> tensor<4x2xi32>
  %c = arith.subi %e, %c8 : tensor<4x2xi32>
  %d = "qopt.clamp"(%c) {min = -127.0, max = 128.0} : (tensor<4x2xi32>) -> tensor<4x2xi32>
  %f = arith.addi %d, %c127 : tensor<4x2xi32>
  %byte = "qopt.cast"(%f) : (tensor<4x2xi32>) -> tensor<4x2xui8>
  %nan = arith.cmpf une, %rounded, %rounded : tensor<4x2xf32>
  %c255_ = "qopt.splat"() {value = 255} : () -> tensor<4x2xui8>
  %s = arith.select %nan, %c255_, %byte : tensor<4x2xi1>, tensor<4x2xui8>
  return %s : tensor<4x2xui8>
}

// CHECK-LABEL: @ceil_log2(
// CHECK-NEXT:    qopt.scale
// CHECK-SAME:    rule = "ceil_log2"
// CHECK-NEXT:    qopt.bitcast
func.func @ceil_log2(%x: tensor<4x64xf32>) -> tensor<4x2xui8> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %c448 = "qopt.splat"() {value = 448.0} : () -> tensor<4x2xf32>
  %r = arith.divf %amax, %c448 : tensor<4x2xf32>
  %l = math.log2 %r : tensor<4x2xf32>
  %c = math.ceil %l : tensor<4x2xf32>
  %d = "qopt.clamp"(%c) {min = -127.0, max = 127.0} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %c127 = "qopt.splat"() {value = 127.0} : () -> tensor<4x2xf32>
  %e = arith.addf %d, %c127 : tensor<4x2xf32>
  %byte = "qopt.cast"(%e) : (tensor<4x2xf32>) -> tensor<4x2xui8>
  %a = math.absf %r : tensor<4x2xf32>
  %c0x7FF0000000000000 = "qopt.splat"() {value = 0x7FF0000000000000 : f64} : () -> tensor<4x2xf32>
  %inf = arith.cmpf oeq, %a, %c0x7FF0000000000000 : tensor<4x2xf32>
  %c254 = "qopt.splat"() {value = 254} : () -> tensor<4x2xui8>
  %f = arith.select %inf, %c254, %byte : tensor<4x2xi1>, tensor<4x2xui8>
  %nan = arith.cmpf une, %r, %r : tensor<4x2xf32>
  %c255 = "qopt.splat"() {value = 255} : () -> tensor<4x2xui8>
  %s = arith.select %nan, %c255, %f : tensor<4x2xi1>, tensor<4x2xui8>
  return %s : tensor<4x2xui8>
}

// CHECK-LABEL: @negative_inf_is_nan(
// CHECK-NOT:     ceil_log2
func.func @negative_inf_is_nan(%x: tensor<4x64xf32>) -> tensor<4x2xui8> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  %c448 = "qopt.splat"() {value = 448.0} : () -> tensor<4x2xf32>
  %r = arith.divf %amax, %c448 : tensor<4x2xf32>
  %l = math.log2 %r : tensor<4x2xf32>
  %c = math.ceil %l : tensor<4x2xf32>
  %d = "qopt.clamp"(%c) {min = -127.0, max = 127.0} : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %c127 = "qopt.splat"() {value = 127.0} : () -> tensor<4x2xf32>
  %e = arith.addf %d, %c127 : tensor<4x2xf32>
  %byte = "qopt.cast"(%e) : (tensor<4x2xf32>) -> tensor<4x2xui8>
  %a = math.absf %r : tensor<4x2xf32>
  %c0x7FF0000000000000 = "qopt.splat"() {value = 0x7FF0000000000000 : f64} : () -> tensor<4x2xf32>
  %inf = arith.cmpf oeq, %a, %c0x7FF0000000000000 : tensor<4x2xf32>
  %c255 = "qopt.splat"() {value = 255} : () -> tensor<4x2xui8>
  %f = arith.select %inf, %c255, %byte : tensor<4x2xi1>, tensor<4x2xui8>
  %nan = arith.cmpf une, %r, %r : tensor<4x2xf32>
  %s = arith.select %nan, %c255, %f : tensor<4x2xi1>, tensor<4x2xui8>
  return %s : tensor<4x2xui8>
}
