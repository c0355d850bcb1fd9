// Small inputs that have broken other stacks. Compiled code and the reference evaluator must both
// give the values stated.
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s > %t.entries
// RUN: xargs -n1 qopt-run %s --reference --entry < %t.entries | FileCheck %s
// RUN: xargs -n1 qopt-run %s --disable-rewrite=fold-constants,fold-splats --entry < %t.entries | FileCheck %s
// RUN: %standin xargs -n1 qopt-run %s --gpu=sm_80 --disable-rewrite=fold-constants,fold-splats --entry < %t.entries | FileCheck %s
// RUN: %standin xargs -n1 qopt-run %s --gpu=sm_100 --disable-rewrite=fold-constants,fold-splats --entry < %t.entries | FileCheck %s

// An all-zero block has a finite scale, and decodes to zero.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  0{{$}}
// CHECK:      out1:
// CHECK-NEXT: {{^}}  0{{$}}
func.func @zero_amax() -> (tensor<1xui8>, tensor<1xf32>) {
  %x = "qopt.splat"() {value = 0.0} : () -> tensor<32xf32>
  %s = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 32>, rule = "mx_rceil", scale_format = "e8m0"}}
      : (tensor<32xf32>) -> tensor<1xf8E8M0FNU>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 32>, scale_format = "e8m0"}}
      : (tensor<32xf32>, tensor<1xf8E8M0FNU>) -> tensor<32xf8E4M3FN>
  %d = "qopt.dequantize"(%q, %s) {quantizer = {format = "e4m3", block = array<i64: 32>, scale_format = "e8m0"}}
      : (tensor<32xf8E4M3FN>, tensor<1xf8E8M0FNU>) -> tensor<32xf32>
  %byte = "qopt.bitcast"(%s) : (tensor<1xf8E8M0FNU>) -> tensor<1xui8>
  %first = "qopt.slice"(%d) {axis = 0, start = 0} : (tensor<32xf32>) -> tensor<1xf32>
  return %byte, %first : tensor<1xui8>, tensor<1xf32>
}

// amax must not be narrowed before the rule sees it. The code is 0x76, which is 224.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  121{{$}}
// CHECK:      out1:
// CHECK-NEXT: {{^}}  3.5{{$}}
func.func @amax_just_above_a_limit() -> (tensor<1xui8>, tensor<1xf32>) {
  %x = "qopt.splat"() {value = 0x40600001 : f32} : () -> tensor<32xf32>
  %s = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 32>, rule = "mx_rceil", scale_format = "e8m0"}}
      : (tensor<32xf32>) -> tensor<1xf8E8M0FNU>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 32>, scale_format = "e8m0"}}
      : (tensor<32xf32>, tensor<1xf8E8M0FNU>) -> tensor<32xf8E4M3FN>
  %d = "qopt.dequantize"(%q, %s) {quantizer = {format = "e4m3", block = array<i64: 32>, scale_format = "e8m0"}}
      : (tensor<32xf8E4M3FN>, tensor<1xf8E8M0FNU>) -> tensor<32xf32>
  %byte = "qopt.bitcast"(%s) : (tensor<1xf8E8M0FNU>) -> tensor<1xui8>
  %first = "qopt.slice"(%d) {axis = 0, start = 0} : (tensor<32xf32>) -> tensor<1xf32>
  return %byte, %first : tensor<1xui8>, tensor<1xf32>
}

// 600 needs the next scale up.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  128{{$}}
// CHECK:      out1:
// CHECK-NEXT: {{^}}  576{{$}}
func.func @scale_rounds_up() -> (tensor<1xui8>, tensor<1xf32>) {
  %x = "qopt.splat"() {value = 600.0} : () -> tensor<32xf32>
  %s = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 32>, rule = "mx_rceil", scale_format = "e8m0"}}
      : (tensor<32xf32>) -> tensor<1xf8E8M0FNU>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 32>, scale_format = "e8m0"}}
      : (tensor<32xf32>, tensor<1xf8E8M0FNU>) -> tensor<32xf8E4M3FN>
  %d = "qopt.dequantize"(%q, %s) {quantizer = {format = "e4m3", block = array<i64: 32>, scale_format = "e8m0"}}
      : (tensor<32xf8E4M3FN>, tensor<1xf8E8M0FNU>) -> tensor<32xf32>
  %byte = "qopt.bitcast"(%s) : (tensor<1xf8E8M0FNU>) -> tensor<1xui8>
  %first = "qopt.slice"(%d) {axis = 0, start = 0} : (tensor<32xf32>) -> tensor<1xf32>
  return %byte, %first : tensor<1xui8>, tensor<1xf32>
}

// MXFP4 takes the exponent of amax itself.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  127{{$}}
// CHECK:      out1:
// CHECK-NEXT: {{^}}  6{{$}}
func.func @exponent_before_division() -> (tensor<1xui8>, tensor<1xf32>) {
  %x = "qopt.splat"() {value = 5.5} : () -> tensor<32xf32>
  %s = "qopt.scale"(%x) {quantizer = {format = "e2m1", block = array<i64: 32>, rule = "mx_floor", scale_format = "e8m0"}}
      : (tensor<32xf32>) -> tensor<1xf8E8M0FNU>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e2m1", block = array<i64: 32>, scale_format = "e8m0"}}
      : (tensor<32xf32>, tensor<1xf8E8M0FNU>) -> tensor<32xf4E2M1FN>
  %d = "qopt.dequantize"(%q, %s) {quantizer = {format = "e2m1", block = array<i64: 32>, scale_format = "e8m0"}}
      : (tensor<32xf4E2M1FN>, tensor<1xf8E8M0FNU>) -> tensor<32xf32>
  %byte = "qopt.bitcast"(%s) : (tensor<1xf8E8M0FNU>) -> tensor<1xui8>
  %first = "qopt.slice"(%d) {axis = 0, start = 0} : (tensor<32xf32>) -> tensor<1xf32>
  return %byte, %first : tensor<1xui8>, tensor<1xf32>
}

// Byte 0 is the subnormal 2^-127, and byte 255 is NaN.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  5.87747{{[0-9]*}}e-39, nan{{$}}
func.func @e8m0_ends() -> tensor<2xf32> {
  %b = arith.constant dense<[0, 255]> : tensor<2xui8>
  %s = "qopt.bitcast"(%b) : (tensor<2xui8>) -> tensor<2xf8E8M0FNU>
  %c = "qopt.splat"() {value = 1.0} : () -> tensor<2xf8E4M3FN>
  %d = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 1>, scale_format = "e8m0"}}
      : (tensor<2xf8E4M3FN>, tensor<2xf8E8M0FNU>) -> tensor<2xf32>
  return %d : tensor<2xf32>
}

// E4M3 overflows above 464.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  448, 448, -448{{$}}
// CHECK:      out1:
// CHECK-NEXT: {{^}}  448, {{-?}}nan, {{-?}}nan{{$}}
func.func @overflow() -> (tensor<3xf8E4M3FN>, tensor<3xf8E4M3FN>) {
  %x = arith.constant dense<[464.0, 465.0, -1000.0]> : tensor<3xf32>
  %a = "qopt.cast"(%x) {saturate} : (tensor<3xf32>) -> tensor<3xf8E4M3FN>
  %b = "qopt.cast"(%x) : (tensor<3xf32>) -> tensor<3xf8E4M3FN>
  return %a, %b : tensor<3xf8E4M3FN>, tensor<3xf8E4M3FN>
}

// 0x7C, or 0x7B when saturating.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  124, 0{{$}}
// CHECK:      out1:
// CHECK-NEXT: {{^}}  123, 0{{$}}
func.func @infinity() -> (tensor<2xui8>, tensor<2xui8>) {
  %x = arith.constant dense<[0x7F800000, 0x00000000]> : tensor<2xf32>
  %a = "qopt.cast"(%x) : (tensor<2xf32>) -> tensor<2xf8E5M2>
  %b = "qopt.cast"(%x) {saturate} : (tensor<2xf32>) -> tensor<2xf8E5M2>
  %c = "qopt.bitcast"(%a) : (tensor<2xf8E5M2>) -> tensor<2xui8>
  %d = "qopt.bitcast"(%b) : (tensor<2xf8E5M2>) -> tensor<2xui8>
  return %c, %d : tensor<2xui8>, tensor<2xui8>
}

// Ties go to the even code.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  0, 1, 1, 2, 2, 4, 4{{$}}
func.func @ties() -> tensor<7xf32> {
  %x = arith.constant dense<[0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0]> : tensor<7xf32>
  %q = "qopt.cast"(%x) : (tensor<7xf32>) -> tensor<7xf4E2M1FN>
  %y = "qopt.cast"(%q) : (tensor<7xf4E2M1FN>) -> tensor<7xf32>
  return %y : tensor<7xf32>
}

// 231 does not fit in i8 until the zero point is added.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  103{{$}}
func.func @zero_point_before_narrowing() -> tensor<1xi8> {
  %x = "qopt.splat"() {value = 3.4501} : () -> tensor<1xf32>
  %s = "qopt.splat"() {value = 0.014940239} : () -> tensor<1xf32>
  %z = "qopt.splat"() {value = -128} : () -> tensor<1xi8>
  %q = "qopt.quantize"(%x, %s, %z) {quantizer = {format = "i8", block = array<i64: 1>, zero_point = "after_rounding"}}
      : (tensor<1xf32>, tensor<1xf32>, tensor<1xi8>) -> tensor<1xi8>
  return %q : tensor<1xi8>
}

// Skipping bf16 would give 0x39.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  56{{$}}
func.func @every_rounding_stays() -> tensor<1xui8> {
  %x = "qopt.splat"() {value = 1.0635} : () -> tensor<1xf32>
  %h = "qopt.cast"(%x) : (tensor<1xf32>) -> tensor<1xbf16>
  %q = "qopt.cast"(%h) : (tensor<1xbf16>) -> tensor<1xf8E4M3FN>
  %b = "qopt.bitcast"(%q) : (tensor<1xf8E4M3FN>) -> tensor<1xui8>
  return %b : tensor<1xui8>
}

// 1/7 through f16.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  0.142822265625{{$}}
func.func @round_trip_stays() -> tensor<1xf64> {
  %x = "qopt.splat"() {value = 0.14285714285714285} : () -> tensor<1xf32>
  %h = "qopt.cast"(%x) : (tensor<1xf32>) -> tensor<1xf16>
  %y = "qopt.cast"(%h) : (tensor<1xf16>) -> tensor<1xf64>
  return %y : tensor<1xf64>
}

// Code 0x38 at scale 2 is 0x40 at scale 1.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  64, 64{{$}}
func.func @requantize_is_kept() -> tensor<2xui8> {
  %c = "qopt.splat"() {value = 1.0} : () -> tensor<1xf8E4M3FN>
  %two = "qopt.splat"() {value = 2.0} : () -> tensor<1xf32>
  %one = "qopt.splat"() {value = 1.0} : () -> tensor<1xf32>
  %d = "qopt.dequantize"(%c, %two) {quantizer = {format = "e4m3", block = array<i64: 0>}}
      : (tensor<1xf8E4M3FN>, tensor<1xf32>) -> tensor<1xf32>
  %j = tensor.concat dim(0) %d, %d : (tensor<1xf32>, tensor<1xf32>) -> tensor<2xf32>
  %q = "qopt.quantize"(%j, %one) {quantizer = {format = "e4m3", block = array<i64: 0>}}
      : (tensor<2xf32>, tensor<1xf32>) -> tensor<2xf8E4M3FN>
  %b = "qopt.bitcast"(%q) : (tensor<2xf8E4M3FN>) -> tensor<2xui8>
  return %b : tensor<2xui8>
}

// 1000 / 8 is 125, but rows 126 and 127 are in the first block of 128.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  0, 0, 1{{$}}
func.func @block_size_is_not_guessed() -> tensor<3xf32> {
  %c = "qopt.splat"() {value = 1} : () -> tensor<1000xi8>
  %i = "qopt.iota"() {axis = 0} : () -> tensor<8xi64>
  %s = "qopt.cast"(%i) : (tensor<8xi64>) -> tensor<8xf32>
  %d = "qopt.dequantize"(%c, %s) {quantizer = {format = "i8", block = array<i64: 128>}}
      : (tensor<1000xi8>, tensor<8xf32>) -> tensor<1000xf32>
  %y = "qopt.slice"(%d) {axis = 0, start = 126} : (tensor<1000xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// 65 ones in blocks of 64, with huge values just past the end.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  1, 1{{$}}
func.func @tail_stays_in_bounds() -> tensor<2xf32> {
  %ones = "qopt.splat"() {value = 1.0} : () -> tensor<65xf32>
  %huge = "qopt.splat"() {value = 1.0e+30} : () -> tensor<63xf32>
  %all = tensor.concat dim(0) %ones, %huge : (tensor<65xf32>, tensor<63xf32>) -> tensor<128xf32>
  %x = "qopt.slice"(%all) {axis = 0, start = 0} : (tensor<128xf32>) -> tensor<65xf32>
  %m = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 64>}
      : (tensor<65xf32>) -> tensor<2xf32>
  return %m : tensor<2xf32>
}

// Three int4 values take two bytes.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  1, 2, 3{{$}}
func.func @odd_nibbles() -> tensor<3xi4> {
  %x = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %q = "qopt.cast"(%x) : (tensor<3xi32>) -> tensor<3xi4>
  return %q : tensor<3xi4>
}

// CHECK: out0: e4m3[0, 128]
// CHECK: out1: f32[0, 4]
func.func @no_rows(%x: tensor<0x128xf32>) -> (tensor<0x128xf8E4M3FN>, tensor<0x4xf32>) {
  %s = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, rule = "amax"}}
      : (tensor<0x128xf32>) -> tensor<0x4xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>}}
      : (tensor<0x128xf32>, tensor<0x4xf32>) -> tensor<0x128xf8E4M3FN>
  return %q, %s : tensor<0x128xf8E4M3FN>, tensor<0x4xf32>
}

// CHECK: out0: f32[5, 16]
func.func @ragged_tiles(%x: tensor<576x2048xf32>) -> tensor<5x16xf32> {
  %s = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 128, 128>, rule = "amax"}}
      : (tensor<576x2048xf32>) -> tensor<5x16xf32>
  return %s : tensor<5x16xf32>
}
