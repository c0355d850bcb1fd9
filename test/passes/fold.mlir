// RUN: qopt-opt %s --qopt-fold --report=%t.json | FileCheck %s
// RUN: FileCheck %s --check-prefix=WHY < %t.json
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry

// CHECK-LABEL: @cancels(
// CHECK-NEXT:    return %arg0
func.func @cancels(%c: tensor<4x16xf8E4M3FN>) -> tensor<4x16xf8E4M3FN> {
  %s = "qopt.splat"() {value = 0.01} : () -> tensor<1x1xf32>
  %t = "qopt.splat"() {value = 0.01} : () -> tensor<1x1xf32>
  %x = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %t) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E4M3FN>
  return %q : tensor<4x16xf8E4M3FN>
}

// WHY-DAG: "reason": "scales differ: 1.0e-4 and 1.09e-4"
// CHECK-LABEL: @negative_close_scales(
// CHECK:         qopt.requantize
func.func @negative_close_scales(%c: tensor<4x16xf8E4M3FN>) -> tensor<4x16xf8E4M3FN> {
  %s = "qopt.splat"() {value = 1.0e-4} : () -> tensor<1x1xf32>
  %t = "qopt.splat"() {value = 1.09e-4} : () -> tensor<1x1xf32>
  %x = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %t) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E4M3FN>
  return %q : tensor<4x16xf8E4M3FN>
}

// WHY-DAG: "reason": "formats differ: e4m3 and e5m2"
// CHECK-LABEL: @negative_formats(
// CHECK:         qopt.requantize
func.func @negative_formats(%c: tensor<4x16xf8E4M3FN>) -> tensor<4x16xf8E5M2> {
  %s = "qopt.splat"() {value = 0.5} : () -> tensor<1x1xf32>
  %x = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e5m2", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E5M2>
  return %q : tensor<4x16xf8E5M2>
}

// WHY-DAG: "reason": "the code 352 would come back as 448"
// CHECK-LABEL: @negative_overflowing_scale(
// CHECK:         qopt.requantize
func.func @negative_overflowing_scale(%c: tensor<4x16xf8E4M3FN>) -> tensor<4x16xf8E4M3FN> {
  %s = "qopt.splat"() {value = 1.0e+36} : () -> tensor<1x1xf32>
  %x = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E4M3FN>
  return %q : tensor<4x16xf8E4M3FN>
}

// WHY-DAG: "reason": "the code inf would come back as 57344"
// CHECK-LABEL: @negative_infinity(
// CHECK:         qopt.requantize
func.func @negative_infinity(%c: tensor<4x16xf8E5M2>) -> tensor<4x16xf8E5M2> {
  %s = "qopt.splat"() {value = 0.5} : () -> tensor<1x1xf32>
  %x = "qopt.dequantize"(%c, %s) {quantizer = {format = "e5m2", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E5M2>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e5m2", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E5M2>
  return %q : tensor<4x16xf8E5M2>
}

// CHECK-LABEL: @fp8_survives_bf16(
// CHECK-NEXT:    return %arg0
func.func @fp8_survives_bf16(%c: tensor<4x16xf8E4M3FN>) -> tensor<4x16xf8E4M3FN> {
  %s = "qopt.splat"() {value = 0.01} : () -> tensor<1x1xf32>
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %h = "qopt.cast"(%w) : (tensor<4x16xf32>) -> tensor<4x16xbf16>
  %x = "qopt.cast"(%h) : (tensor<4x16xbf16>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E4M3FN>
  return %q : tensor<4x16xf8E4M3FN>
}

// CHECK-LABEL: @negative_u8_does_not(
// CHECK:         qopt.dequantize
// CHECK:         qopt.quantize
func.func @negative_u8_does_not(%c: tensor<4x16xui8>) -> tensor<4x16xui8> {
  %s = "qopt.splat"() {value = 0.013} : () -> tensor<1x1xf32>
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "u8", block = array<i64: 0, 0>}}
      : (tensor<4x16xui8>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %h = "qopt.cast"(%w) : (tensor<4x16xf32>) -> tensor<4x16xbf16>
  %x = "qopt.cast"(%h) : (tensor<4x16xbf16>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "u8", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xui8>
  return %q : tensor<4x16xui8>
}

// CHECK-LABEL: @int8_cancels(
// CHECK-NEXT:    return %arg0
func.func @int8_cancels(%c: tensor<4x16xui8>) -> tensor<4x16xui8> {
  %s = "qopt.splat"() {value = 0.013} : () -> tensor<1x1xf32>
  %z = "qopt.splat"() {value = 3} : () -> tensor<1x1xi32>
  %x = "qopt.dequantize"(%c, %s, %z) {quantizer = {format = "u8", block = array<i64: 0, 0>, zero_point = "after_rounding"}}
      : (tensor<4x16xui8>, tensor<1x1xf32>, tensor<1x1xi32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s, %z) {quantizer = {format = "u8", block = array<i64: 0, 0>, zero_point = "after_rounding"}}
      : (tensor<4x16xf32>, tensor<1x1xf32>, tensor<1x1xi32>) -> tensor<4x16xui8>
  return %q : tensor<4x16xui8>
}

// WHY-DAG: "reason": "zero points differ: 3 and 4"
// CHECK-LABEL: @negative_zero_points(
// CHECK:         qopt.requantize
func.func @negative_zero_points(%c: tensor<4x16xui8>) -> tensor<4x16xui8> {
  %s = "qopt.splat"() {value = 0.013} : () -> tensor<1x1xf32>
  %z = "qopt.splat"() {value = 3} : () -> tensor<1x1xi32>
  %y = "qopt.splat"() {value = 4} : () -> tensor<1x1xi32>
  %x = "qopt.dequantize"(%c, %s, %z) {quantizer = {format = "u8", block = array<i64: 0, 0>, zero_point = "after_rounding"}}
      : (tensor<4x16xui8>, tensor<1x1xf32>, tensor<1x1xi32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s, %y) {quantizer = {format = "u8", block = array<i64: 0, 0>, zero_point = "after_rounding"}}
      : (tensor<4x16xf32>, tensor<1x1xf32>, tensor<1x1xi32>) -> tensor<4x16xui8>
  return %q : tensor<4x16xui8>
}

// CHECK-LABEL: @run_time_scale(
// CHECK-NEXT:    return %arg0
func.func @run_time_scale(%c: tensor<4x16xf8E4M3FN>, %s: tensor<1x1xf32>) -> tensor<4x16xf8E4M3FN> {
  %x = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E4M3FN>
  return %q : tensor<4x16xf8E4M3FN>
}

// WHY-DAG: "reason": "the scales are not known to be equal"
// CHECK-LABEL: @negative_two_run_time_scales(
// CHECK:         qopt.requantize
func.func @negative_two_run_time_scales(%c: tensor<4x16xf8E4M3FN>, %s: tensor<1x1xf32>, %t: tensor<1x1xf32>)
    -> tensor<4x16xf8E4M3FN> {
  %x = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %t) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E4M3FN>
  return %q : tensor<4x16xf8E4M3FN>
}

// CHECK-LABEL: @concat_of_dequantized(
// CHECK:         %[[B:.+]] = "qopt.requantize"(%arg1
// CHECK-NEXT:    tensor.concat dim(1) %arg0, %[[B]], %arg0
func.func @concat_of_dequantized(%c: tensor<4x16xf8E4M3FN>, %d: tensor<4x8xf8E4M3FN>)
    -> tensor<4x40xf8E4M3FN> {
  %s = "qopt.splat"() {value = 1.0} : () -> tensor<1x1xf32>
  %t = "qopt.splat"() {value = 2.0} : () -> tensor<1x1xf32>
  %a = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %b = "qopt.dequantize"(%d, %t) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x8xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x8xf32>
  %x = tensor.concat dim(1) %a, %b, %a : (tensor<4x16xf32>, tensor<4x8xf32>, tensor<4x16xf32>) -> tensor<4x40xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x40xf32>, tensor<1x1xf32>) -> tensor<4x40xf8E4M3FN>
  return %q : tensor<4x40xf8E4M3FN>
}

// CHECK-LABEL: @concat_of_codes(
// CHECK-NEXT:    tensor.concat
// CHECK-NEXT:    return
func.func @concat_of_codes(%c: tensor<4x16xf8E4M3FN>) -> tensor<8x16xf8E4M3FN> {
  %s = "qopt.splat"() {value = 0.01} : () -> tensor<1x1xf32>
  %j = tensor.concat dim(0) %c, %c : (tensor<4x16xf8E4M3FN>, tensor<4x16xf8E4M3FN>) -> tensor<8x16xf8E4M3FN>
  %x = "qopt.dequantize"(%j, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<8x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<8x16xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<8x16xf32>, tensor<1x1xf32>) -> tensor<8x16xf8E4M3FN>
  return %q : tensor<8x16xf8E4M3FN>
}

// WHY-DAG: "reason": "a block spans two parts of the concat"
// CHECK-LABEL: @negative_block_across_parts(
// CHECK-NEXT:    tensor.concat
// CHECK-NEXT:    qopt.quantize
func.func @negative_block_across_parts(%a: tensor<4x16xf32>, %b: tensor<4x48xf32>, %s: tensor<4x2xf32>)
    -> tensor<4x64xf8E4M3FN> {
  %x = tensor.concat dim(1) %a, %b : (tensor<4x16xf32>, tensor<4x48xf32>) -> tensor<4x64xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %q : tensor<4x64xf8E4M3FN>
}

// CHECK-LABEL: @transpose_tracks_the_channel(
// CHECK-NEXT:    "qopt.transpose"(%arg0)
// CHECK-NEXT:    return
func.func @transpose_tracks_the_channel(%c: tensor<4x16xf8E4M3FN>) -> tensor<16x4xf8E4M3FN> {
  %s = arith.constant dense<[[0.5], [0.25], [3.0], [0.1]]> : tensor<4x1xf32>
  %t = "qopt.reshape"(%s) : (tensor<4x1xf32>) -> tensor<1x4xf32>
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<4x1xf32>) -> tensor<4x16xf32>
  %x = "qopt.transpose"(%w) {permutation = array<i64: 1, 0>}
      : (tensor<4x16xf32>) -> tensor<16x4xf32>
  %q = "qopt.quantize"(%x, %t) {quantizer = {format = "e4m3", block = array<i64: 0, 1>}}
      : (tensor<16x4xf32>, tensor<1x4xf32>) -> tensor<16x4xf8E4M3FN>
  return %q : tensor<16x4xf8E4M3FN>
}

// WHY-DAG: "reason": "the scales cover different blocks"
// CHECK-LABEL: @negative_other_channel(
// CHECK:         qopt.requantize
func.func @negative_other_channel(%c: tensor<4x4xf8E4M3FN>) -> tensor<4x4xf8E4M3FN> {
  %s = arith.constant dense<[[0.5], [0.25], [3.0], [0.1]]> : tensor<4x1xf32>
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 0>}}
      : (tensor<4x4xf8E4M3FN>, tensor<4x1xf32>) -> tensor<4x4xf32>
  %x = "qopt.transpose"(%w) {permutation = array<i64: 1, 0>} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 0>}}
      : (tensor<4x4xf32>, tensor<4x1xf32>) -> tensor<4x4xf8E4M3FN>
  return %q : tensor<4x4xf8E4M3FN>
}

// CHECK-LABEL: @reshape_and_slice(
// CHECK-NEXT:    "qopt.reshape"(%arg0)
// CHECK-NEXT:    qopt.slice
// CHECK-NEXT:    return
func.func @reshape_and_slice(%c: tensor<4x16xf8E4M3FN>) -> tensor<3x8xf8E4M3FN> {
  %s = "qopt.splat"() {value = 0.01} : () -> tensor<1x1xf32>
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %r = "qopt.reshape"(%w) : (tensor<4x16xf32>) -> tensor<8x8xf32>
  %x = "qopt.slice"(%r) {axis = 0, start = 1} : (tensor<8x8xf32>) -> tensor<3x8xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<3x8xf32>, tensor<1x1xf32>) -> tensor<3x8xf8E4M3FN>
  return %q : tensor<3x8xf8E4M3FN>
}

// WHY-DAG: "reason": "the slice cuts through blocks that share a scale"
// CHECK-LABEL: @negative_slice_inside_a_block(
// CHECK-NEXT:    qopt.dequantize
// CHECK-NEXT:    qopt.slice
func.func @negative_slice_inside_a_block(%c: tensor<4x16xf8E4M3FN>, %s: tensor<4x2xf32>)
    -> tensor<4x8xf32> {
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 8>}}
      : (tensor<4x16xf8E4M3FN>, tensor<4x2xf32>) -> tensor<4x16xf32>
  %x = "qopt.slice"(%w) {axis = 1, start = 3} : (tensor<4x16xf32>) -> tensor<4x8xf32>
  return %x : tensor<4x8xf32>
}

// WHY-DAG: "reason": "the scales do not form blocks of the shape [64]"
// CHECK-LABEL: @negative_reshape_mixes_channels(
// CHECK-NEXT:    qopt.dequantize
// CHECK-NEXT:    qopt.reshape
func.func @negative_reshape_mixes_channels(%c: tensor<4x16xf8E4M3FN>, %s: tensor<1x16xf32>)
    -> tensor<64xf32> {
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 1>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x16xf32>) -> tensor<4x16xf32>
  %x = "qopt.reshape"(%w) : (tensor<4x16xf32>) -> tensor<64xf32>
  return %x : tensor<64xf32>
}

// CHECK-LABEL: @quantize_moves_to_its_producer(
// CHECK:         "qopt.quantize"(%arg0
// CHECK-NEXT:    qopt.transpose
func.func @quantize_moves_to_its_producer(%w: tensor<4x16xf32>) -> tensor<16x4xf8E4M3FN> {
  %s = "qopt.splat"() {value = 0.01} : () -> tensor<1x1xf32>
  %x = "qopt.transpose"(%w) {permutation = array<i64: 1, 0>}
      : (tensor<4x16xf32>) -> tensor<16x4xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<16x4xf32>, tensor<1x1xf32>) -> tensor<16x4xf8E4M3FN>
  return %q : tensor<16x4xf8E4M3FN>
}

// CHECK-LABEL: @negative_transpose_has_other_users(
// CHECK:         qopt.transpose
// CHECK:         qopt.quantize
func.func @negative_transpose_has_other_users(%w: tensor<4x16xf32>)
    -> (tensor<16x4xf8E4M3FN>, tensor<16x4xf32>) {
  %s = "qopt.splat"() {value = 0.01} : () -> tensor<1x1xf32>
  %x = "qopt.transpose"(%w) {permutation = array<i64: 1, 0>}
      : (tensor<4x16xf32>) -> tensor<16x4xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<16x4xf32>, tensor<1x1xf32>) -> tensor<16x4xf8E4M3FN>
  return %q, %x : tensor<16x4xf8E4M3FN>, tensor<16x4xf32>
}

// CHECK-LABEL: @relu(
// CHECK-NOT:     quantize
// CHECK:         arith.maxsi
// CHECK-NOT:     quantize
func.func @relu(%c: tensor<4x16xui8>) -> tensor<4x16xui8> {
  %s = "qopt.splat"() {value = 0.013} : () -> tensor<1x1xf32>
  %z = "qopt.splat"() {value = 3} : () -> tensor<1x1xi32>
  %w = "qopt.dequantize"(%c, %s, %z) {quantizer = {format = "u8", block = array<i64: 0, 0>, zero_point = "after_rounding"}}
      : (tensor<4x16xui8>, tensor<1x1xf32>, tensor<1x1xi32>) -> tensor<4x16xf32>
  %x = "qopt.clamp"(%w) {min = 0.0} : (tensor<4x16xf32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s, %z) {quantizer = {format = "u8", block = array<i64: 0, 0>, zero_point = "after_rounding"}}
      : (tensor<4x16xf32>, tensor<1x1xf32>, tensor<1x1xi32>) -> tensor<4x16xui8>
  return %q : tensor<4x16xui8>
}

// WHY-DAG: "reason": "the scale -5.0e-1 is not positive"
// CHECK-LABEL: @negative_relu_with_negative_scale(
// CHECK:         qopt.dequantize
// CHECK:         qopt.quantize
func.func @negative_relu_with_negative_scale(%c: tensor<4x16xf8E4M3FN>) -> tensor<4x16xf8E4M3FN> {
  %s = "qopt.splat"() {value = -0.5} : () -> tensor<1x1xf32>
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %x = "qopt.clamp"(%w) {min = 0.0} : (tensor<4x16xf32>) -> tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E4M3FN>
  return %q : tensor<4x16xf8E4M3FN>
}

// CHECK-LABEL: @max(
// CHECK-NOT:     quantize
// CHECK:         arith.maximumf
// CHECK-NOT:     quantize
func.func @max(%c: tensor<4x16xf8E4M3FN>, %d: tensor<4x16xf8E4M3FN>) -> tensor<4x16xf8E4M3FN> {
  %s = "qopt.splat"() {value = 0.01} : () -> tensor<1x1xf32>
  %a = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %b = "qopt.dequantize"(%d, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %x = arith.maximumf %a, %b : tensor<4x16xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf32>, tensor<1x1xf32>) -> tensor<4x16xf8E4M3FN>
  return %q : tensor<4x16xf8E4M3FN>
}

// CHECK-LABEL: @max_pool(
// CHECK-NOT:     quantize
// CHECK:         qopt.reduce
// CHECK-NOT:     quantize
func.func @max_pool(%c: tensor<4x16xf8E4M3FN>) -> tensor<4x4xf8E4M3FN> {
  %s = "qopt.splat"() {value = 0.01} : () -> tensor<1x1xf32>
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %x = "qopt.reduce"(%w) {kind = "max", block = array<i64: 1, 4>}
      : (tensor<4x16xf32>) -> tensor<4x4xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x4xf32>, tensor<1x1xf32>) -> tensor<4x4xf8E4M3FN>
  return %q : tensor<4x4xf8E4M3FN>
}

// WHY-DAG: "reason": "the scale's sign is not known"
// CHECK-LABEL: @negative_max_with_run_time_scale(
// CHECK:         qopt.dequantize
// CHECK:         qopt.quantize
func.func @negative_max_with_run_time_scale(%c: tensor<4x16xf8E4M3FN>, %s: tensor<1x1xf32>)
    -> tensor<4x4xf8E4M3FN> {
  %w = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x16xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x16xf32>
  %x = "qopt.reduce"(%w) {kind = "max", block = array<i64: 1, 4>}
      : (tensor<4x16xf32>) -> tensor<4x4xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x4xf32>, tensor<1x1xf32>) -> tensor<4x4xf8E4M3FN>
  return %q : tensor<4x4xf8E4M3FN>
}
