// RUN: qopt-opt %s --qopt-raise | FileCheck %s
// Raising changes no bit.
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry

// CHECK-LABEL: @encoder(
// CHECK-NEXT:    "qopt.cast"(%arg0) {saturate, wrap_nan} : (tensor<64xf32>) -> tensor<64xf4E2M1FN>
func.func @encoder(%x: tensor<64xf32>) -> tensor<64xui8> {
  %bits = "qopt.bitcast"(%x) : (tensor<64xf32>) -> tensor<64xi32>
  %cm2147483648 = "qopt.splat"() {value = -2147483648} : () -> tensor<64xi32>
  %sign = arith.andi %bits, %cm2147483648 : tensor<64xi32>
  %mb = arith.xori %bits, %sign : tensor<64xi32>
  %m = "qopt.bitcast"(%mb) : (tensor<64xi32>) -> tensor<64xf32>
  %c6 = "qopt.splat"() {value = 6.0} : () -> tensor<64xf32>
  %sat = arith.cmpf oge, %m, %c6 : tensor<64xf32>
  %c1 = "qopt.splat"() {value = 1.0} : () -> tensor<64xf32>
  %small = arith.cmpf olt, %m, %c1 : tensor<64xf32>
  %c1_ = "qopt.splat"() {value = 1} : () -> tensor<64xi1>
  %unsat = arith.xori %sat, %c1_ : tensor<64xi1>
  %sub = arith.andi %unsat, %small : tensor<64xi1>
  %either = arith.ori %sat, %sub : tensor<64xi1>
  %normal = arith.xori %either, %c1_ : tensor<64xi1>
  %c4194304 = "qopt.splat"() {value = 4194304.0} : () -> tensor<64xf32>
  %moved = arith.addf %m, %c4194304 : tensor<64xf32>
  %a = "qopt.bitcast"(%moved) : (tensor<64xf32>) -> tensor<64xi32>
  %c1249902592 = "qopt.splat"() {value = 1249902592} : () -> tensor<64xi32>
  %b = arith.subi %a, %c1249902592 : tensor<64xi32>
  %sub_code = "qopt.cast"(%b) : (tensor<64xi32>) -> tensor<64xui8>
  %c22 = "qopt.splat"() {value = 22} : () -> tensor<64xi32>
  %c = arith.shrsi %mb, %c22 : tensor<64xi32>
  %c1__ = "qopt.splat"() {value = 1} : () -> tensor<64xi32>
  %odd = arith.andi %c, %c1__ : tensor<64xi32>
  %cm1054867457 = "qopt.splat"() {value = -1054867457} : () -> tensor<64xi32>
  %d = arith.addi %mb, %cm1054867457 : tensor<64xi32>
  %e = arith.addi %d, %odd : tensor<64xi32>
  %f = arith.shrsi %e, %c22 : tensor<64xi32>
  %normal_code = "qopt.cast"(%f) : (tensor<64xi32>) -> tensor<64xui8>
  %c7 = "qopt.splat"() {value = 7} : () -> tensor<64xui8>
  %g = arith.select %sub, %sub_code, %c7 : tensor<64xi1>, tensor<64xui8>
  %code = arith.select %normal, %normal_code, %g : tensor<64xi1>, tensor<64xui8>
  %c28 = "qopt.splat"() {value = 28} : () -> tensor<64xi32>
  %h = arith.shrsi %sign, %c28 : tensor<64xi32>
  %i = "qopt.cast"(%h) : (tensor<64xi32>) -> tensor<64xui8>
  %j = "qopt.cast"(%i) : (tensor<64xui8>) -> tensor<64xi32>
  %c8 = "qopt.splat"() {value = 8} : () -> tensor<64xi32>
  %k = arith.andi %j, %c8 : tensor<64xi32>
  %l = "qopt.cast"(%k) : (tensor<64xi32>) -> tensor<64xui8>
  %n = "qopt.cast"(%code) : (tensor<64xui8>) -> tensor<64xi32>
  %o = "qopt.cast"(%l) : (tensor<64xui8>) -> tensor<64xi32>
  %p = arith.ori %n, %o : tensor<64xi32>
  %q = "qopt.cast"(%p) : (tensor<64xi32>) -> tensor<64xui8>
  return %q : tensor<64xui8>
}

// CHECK-LABEL: @negative_rounds_ties_away(
// CHECK-NOT:     f4E2M1FN
func.func @negative_rounds_ties_away(%x: tensor<64xf32>) -> tensor<64xui8> {
  %bits = "qopt.bitcast"(%x) : (tensor<64xf32>) -> tensor<64xi32>
  %cm2147483648 = "qopt.splat"() {value = -2147483648} : () -> tensor<64xi32>
  %sign = arith.andi %bits, %cm2147483648 : tensor<64xi32>
  %mb = arith.xori %bits, %sign : tensor<64xi32>
  %m = "qopt.bitcast"(%mb) : (tensor<64xi32>) -> tensor<64xf32>
  %c6 = "qopt.splat"() {value = 6.0} : () -> tensor<64xf32>
  %sat = arith.cmpf oge, %m, %c6 : tensor<64xf32>
  %c1 = "qopt.splat"() {value = 1.0} : () -> tensor<64xf32>
  %small = arith.cmpf olt, %m, %c1 : tensor<64xf32>
  %c1_ = "qopt.splat"() {value = 1} : () -> tensor<64xi1>
  %unsat = arith.xori %sat, %c1_ : tensor<64xi1>
  %sub = arith.andi %unsat, %small : tensor<64xi1>
  %either = arith.ori %sat, %sub : tensor<64xi1>
  %normal = arith.xori %either, %c1_ : tensor<64xi1>
  %c4194304 = "qopt.splat"() {value = 4194304.0} : () -> tensor<64xf32>
  %moved = arith.addf %m, %c4194304 : tensor<64xf32>
  %a = "qopt.bitcast"(%moved) : (tensor<64xf32>) -> tensor<64xi32>
  %c1249902592 = "qopt.splat"() {value = 1249902592} : () -> tensor<64xi32>
  %b = arith.subi %a, %c1249902592 : tensor<64xi32>
  %sub_code = "qopt.cast"(%b) : (tensor<64xi32>) -> tensor<64xui8>
  %c22 = "qopt.splat"() {value = 22} : () -> tensor<64xi32>
  %c = arith.shrsi %mb, %c22 : tensor<64xi32>
  %c1__ = "qopt.splat"() {value = 1} : () -> tensor<64xi32>
  %odd = arith.andi %c, %c1__ : tensor<64xi32>
  %cm1054867456 = "qopt.splat"() {value = -1054867456} : () -> tensor<64xi32>
  %d = arith.addi %mb, %cm1054867456 : tensor<64xi32>
  %e = arith.addi %d, %odd : tensor<64xi32>
  %f = arith.shrsi %e, %c22 : tensor<64xi32>
  %normal_code = "qopt.cast"(%f) : (tensor<64xi32>) -> tensor<64xui8>
  %c7 = "qopt.splat"() {value = 7} : () -> tensor<64xui8>
  %g = arith.select %sub, %sub_code, %c7 : tensor<64xi1>, tensor<64xui8>
  %code = arith.select %normal, %normal_code, %g : tensor<64xi1>, tensor<64xui8>
  %c28 = "qopt.splat"() {value = 28} : () -> tensor<64xi32>
  %h = arith.shrsi %sign, %c28 : tensor<64xi32>
  %i = "qopt.cast"(%h) : (tensor<64xi32>) -> tensor<64xui8>
  %j = "qopt.cast"(%i) : (tensor<64xui8>) -> tensor<64xi32>
  %c8 = "qopt.splat"() {value = 8} : () -> tensor<64xi32>
  %k = arith.andi %j, %c8 : tensor<64xi32>
  %l = "qopt.cast"(%k) : (tensor<64xi32>) -> tensor<64xui8>
  %n = "qopt.cast"(%code) : (tensor<64xui8>) -> tensor<64xi32>
  %o = "qopt.cast"(%l) : (tensor<64xui8>) -> tensor<64xi32>
  %p = arith.ori %n, %o : tensor<64xi32>
  %q = "qopt.cast"(%p) : (tensor<64xi32>) -> tensor<64xui8>
  return %q : tensor<64xui8>
}

// CHECK-LABEL: @pack(
// CHECK:         "qopt.bitcast"({{.*}}) : (tensor<8xui4>) -> tensor<4xui8>
func.func @pack(%x: tensor<8xi32>) -> tensor<4xui8> {
  %n = "qopt.cast"(%x) : (tensor<8xi32>) -> tensor<8xui4>
  %v = "qopt.cast"(%n) : (tensor<8xui4>) -> tensor<8xui8>
  %even = "qopt.slice"(%v) {axis = 0, start = 0, step = 2} : (tensor<8xui8>) -> tensor<4xui8>
  %odd = "qopt.slice"(%v) {axis = 0, start = 1, step = 2} : (tensor<8xui8>) -> tensor<4xui8>
  %a = "qopt.cast"(%odd) : (tensor<4xui8>) -> tensor<4xi32>
  %c4 = "qopt.splat"() {value = 4} : () -> tensor<4xi32>
  %b = arith.shli %a, %c4 : tensor<4xi32>
  %c = "qopt.cast"(%b) : (tensor<4xi32>) -> tensor<4xui8>
  %d = "qopt.cast"(%even) : (tensor<4xui8>) -> tensor<4xi32>
  %e = "qopt.cast"(%c) : (tensor<4xui8>) -> tensor<4xi32>
  %f = arith.ori %d, %e : tensor<4xi32>
  %p = "qopt.cast"(%f) : (tensor<4xi32>) -> tensor<4xui8>
  return %p : tensor<4xui8>
}

// CHECK-LABEL: @negative_whole_bytes(
// CHECK-NOT:     ui4
func.func @negative_whole_bytes(%v: tensor<8xui8>) -> tensor<4xui8> {
  %even = "qopt.slice"(%v) {axis = 0, start = 0, step = 2} : (tensor<8xui8>) -> tensor<4xui8>
  %odd = "qopt.slice"(%v) {axis = 0, start = 1, step = 2} : (tensor<8xui8>) -> tensor<4xui8>
  %a = "qopt.cast"(%odd) : (tensor<4xui8>) -> tensor<4xi32>
  %c4 = "qopt.splat"() {value = 4} : () -> tensor<4xi32>
  %b = arith.shli %a, %c4 : tensor<4xi32>
  %c = "qopt.cast"(%b) : (tensor<4xi32>) -> tensor<4xui8>
  %d = "qopt.cast"(%even) : (tensor<4xui8>) -> tensor<4xi32>
  %e = "qopt.cast"(%c) : (tensor<4xui8>) -> tensor<4xi32>
  %f = arith.ori %d, %e : tensor<4xi32>
  %p = "qopt.cast"(%f) : (tensor<4xi32>) -> tensor<4xui8>
  return %p : tensor<4xui8>
}

// CHECK-LABEL: @unpack(
// CHECK-NEXT:    "qopt.bitcast"(%arg0) : (tensor<4xui8>) -> tensor<8xui4>
func.func @unpack(%p: tensor<4xui8>) -> tensor<4x2xui8> {
  %w = "qopt.cast"(%p) : (tensor<4xui8>) -> tensor<4xi32>
  %c15 = "qopt.splat"() {value = 15} : () -> tensor<4xi32>
  %a = arith.andi %w, %c15 : tensor<4xi32>
  %lo = "qopt.cast"(%a) : (tensor<4xi32>) -> tensor<4xui8>
  %c4 = "qopt.splat"() {value = 4} : () -> tensor<4xi32>
  %b = arith.shrsi %w, %c4 : tensor<4xi32>
  %hi = "qopt.cast"(%b) : (tensor<4xi32>) -> tensor<4xui8>
  %l = "qopt.reshape"(%lo) : (tensor<4xui8>) -> tensor<4x1xui8>
  %h = "qopt.reshape"(%hi) : (tensor<4xui8>) -> tensor<4x1xui8>
  %v = tensor.concat dim(1) %l, %h : (tensor<4x1xui8>, tensor<4x1xui8>) -> tensor<4x2xui8>
  return %v : tensor<4x2xui8>
}

// CHECK-LABEL: @negative_high_nibble_first(
// CHECK-NOT:     ui4
func.func @negative_high_nibble_first(%p: tensor<4xui8>) -> tensor<4x2xui8> {
  %w = "qopt.cast"(%p) : (tensor<4xui8>) -> tensor<4xi32>
  %c15 = "qopt.splat"() {value = 15} : () -> tensor<4xi32>
  %a = arith.andi %w, %c15 : tensor<4xi32>
  %lo = "qopt.cast"(%a) : (tensor<4xi32>) -> tensor<4xui8>
  %c4 = "qopt.splat"() {value = 4} : () -> tensor<4xi32>
  %b = arith.shrsi %w, %c4 : tensor<4xi32>
  %hi = "qopt.cast"(%b) : (tensor<4xi32>) -> tensor<4xui8>
  %l = "qopt.reshape"(%lo) : (tensor<4xui8>) -> tensor<4x1xui8>
  %h = "qopt.reshape"(%hi) : (tensor<4xui8>) -> tensor<4x1xui8>
  %v = tensor.concat dim(1) %h, %l : (tensor<4x1xui8>, tensor<4x1xui8>) -> tensor<4x2xui8>
  return %v : tensor<4x2xui8>
}

// CHECK-LABEL: @e8m0_decoder(
// CHECK-NEXT:    "qopt.bitcast"(%arg0) : (tensor<64xui8>) -> tensor<64xf8E8M0FNU>
// CHECK-NEXT:    qopt.cast
// CHECK-NEXT:    return
func.func @e8m0_decoder(%byte: tensor<64xui8>) -> tensor<64xf32> {
  %w = "qopt.cast"(%byte) : (tensor<64xui8>) -> tensor<64xi32>
  %c127 = "qopt.splat"() {value = 127} : () -> tensor<64xi32>
  %e = arith.subi %w, %c127 : tensor<64xi32>
  %f = "qopt.cast"(%e) : (tensor<64xi32>) -> tensor<64xf32>
  %p = math.exp2 %f : tensor<64xf32>
  %c255 = "qopt.splat"() {value = 255} : () -> tensor<64xi32>
  %ok = arith.cmpi ne, %w, %c255 : tensor<64xi32>
  %c0x7FF8000000000000 = "qopt.splat"() {value = 0x7FF8000000000000 : f64} : () -> tensor<64xf32>
  %s = arith.select %ok, %p, %c0x7FF8000000000000 : tensor<64xi1>, tensor<64xf32>
  return %s : tensor<64xf32>
}

// CHECK-LABEL: @negative_one_byte_differs(
// CHECK-NOT:     f8E8M0FNU
func.func @negative_one_byte_differs(%byte: tensor<64xui8>) -> tensor<64xf32> {
  %w = "qopt.cast"(%byte) : (tensor<64xui8>) -> tensor<64xi32>
  %c127 = "qopt.splat"() {value = 127} : () -> tensor<64xi32>
  %e = arith.subi %w, %c127 : tensor<64xi32>
  %f = "qopt.cast"(%e) : (tensor<64xi32>) -> tensor<64xf32>
  %p = math.exp2 %f : tensor<64xf32>
  %c254 = "qopt.splat"() {value = 254} : () -> tensor<64xi32>
  %ok = arith.cmpi ne, %w, %c254 : tensor<64xi32>
  %c0x7FF8000000000000 = "qopt.splat"() {value = 0x7FF8000000000000 : f64} : () -> tensor<64xf32>
  %s = arith.select %ok, %p, %c0x7FF8000000000000 : tensor<64xi1>, tensor<64xf32>
  return %s : tensor<64xf32>
}
