// RUN: qopt-opt %s --qopt-form-linears --report=%t.json | FileCheck %s
// RUN: FileCheck %s --check-prefix=WHY < %t.json
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry

// CHECK-LABEL: @fp8(
// CHECK-NEXT:    "qopt.linear"(%arg0, %arg1, %arg2, %arg3)
// CHECK-NEXT:    return
func.func @fp8(%a: tensor<4x32xf8E4M3FN>, %s: tensor<4x1xf32>, %w: tensor<16x32xf8E4M3FN>, %u: tensor<16x1xf32>)
    -> tensor<4x16xf32> {
  %x = "qopt.dequantize"(%a, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 0>}}
      : (tensor<4x32xf8E4M3FN>, tensor<4x1xf32>) -> tensor<4x32xf32>
  %v = "qopt.dequantize"(%w, %u) {quantizer = {format = "e4m3", block = array<i64: 1, 0>}}
      : (tensor<16x32xf8E4M3FN>, tensor<16x1xf32>) -> tensor<16x32xf32>
  %t = "qopt.transpose"(%v) {permutation = array<i64: 1, 0>}
      : (tensor<16x32xf32>) -> tensor<32x16xf32>
  %y = "qopt.matmul"(%x, %t) : (tensor<4x32xf32>, tensor<32x16xf32>) -> tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}

// CHECK-LABEL: @negative_activation_in_between(
// CHECK-NEXT:    qopt.dequantize
// CHECK:         qopt.linear
func.func @negative_activation_in_between(%a: tensor<4x32xf8E4M3FN>, %s: tensor<4x1xf32>, %v: tensor<16x32xf32>)
    -> tensor<4x16xf32> {
  %d = "qopt.dequantize"(%a, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 0>}}
      : (tensor<4x32xf8E4M3FN>, tensor<4x1xf32>) -> tensor<4x32xf32>
  %x = math.absf %d : tensor<4x32xf32>
  %t = "qopt.transpose"(%v) {permutation = array<i64: 1, 0>}
      : (tensor<16x32xf32>) -> tensor<32x16xf32>
  %y = "qopt.matmul"(%x, %t) : (tensor<4x32xf32>, tensor<32x16xf32>) -> tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}

// CHECK-LABEL: @weight_only_f16(
// CHECK-NEXT:    "qopt.linear"(%arg0, %arg1)
func.func @weight_only_f16(%x: tensor<4x32xf32>, %w: tensor<16x32xf16>) -> tensor<4x16xf32> {
  %v = "qopt.cast"(%w) : (tensor<16x32xf16>) -> tensor<16x32xf32>
  %t = "qopt.transpose"(%v) {permutation = array<i64: 1, 0>}
      : (tensor<16x32xf32>) -> tensor<32x16xf32>
  %y = "qopt.matmul"(%x, %t) : (tensor<4x32xf32>, tensor<32x16xf32>) -> tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}

// CHECK-LABEL: @negative_rounded_weights(
// CHECK-NEXT:    qopt.cast
func.func @negative_rounded_weights(%x: tensor<4x32xf32>, %w: tensor<16x32xf64>)
    -> tensor<4x16xf32> {
  %v = "qopt.cast"(%w) : (tensor<16x32xf64>) -> tensor<16x32xf32>
  %t = "qopt.transpose"(%v) {permutation = array<i64: 1, 0>}
      : (tensor<16x32xf32>) -> tensor<32x16xf32>
  %y = "qopt.matmul"(%x, %t) : (tensor<4x32xf32>, tensor<32x16xf32>) -> tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}

// CHECK-LABEL: @batch_of_one_weight(
// CHECK:         qopt.linear
// CHECK-SAME:    (tensor<3x4x32xf32>, tensor<16x32xf32>)
func.func @batch_of_one_weight(%x: tensor<3x4x32xf32>, %w: tensor<1x32x16xf32>)
    -> tensor<3x4x16xf32> {
  %b = "qopt.broadcast"(%w) {block = array<i64: 0, 1, 1>}
      : (tensor<1x32x16xf32>) -> tensor<3x32x16xf32>
  %y = "qopt.matmul"(%x, %b) : (tensor<3x4x32xf32>, tensor<3x32x16xf32>) -> tensor<3x4x16xf32>
  return %y : tensor<3x4x16xf32>
}

// WHY-DAG: "reason": "the scales' blocks do not line up with the rows"
// CHECK-LABEL: @negative_batch_of_nibble_zero_points(
// CHECK:         qopt.dequantize
func.func @negative_batch_of_nibble_zero_points(%a: tensor<4x5x8xui8>, %s: tensor<4x5x1xf32>, %z: tensor<4x5x1xui4>,
    %w: tensor<4x8x3xf32>) -> tensor<4x5x3xf32> {
  %x = "qopt.dequantize"(%a, %s, %z) {quantizer = {format = "u8", block = array<i64: 1, 1, 0>, zero_point = "after_rounding"}}
      : (tensor<4x5x8xui8>, tensor<4x5x1xf32>, tensor<4x5x1xui4>) -> tensor<4x5x8xf32>
  %y = "qopt.matmul"(%x, %w) : (tensor<4x5x8xf32>, tensor<4x8x3xf32>) -> tensor<4x5x3xf32>
  return %y : tensor<4x5x3xf32>
}

// CHECK-LABEL: @negative_scales_on_an_inner_batch_axis(
// CHECK-NEXT:    qopt.dequantize
func.func @negative_scales_on_an_inner_batch_axis(%a: tensor<3x4x32xf8E4M3FN>, %s: tensor<1x4x1xf32>, %w: tensor<32x16xf32>)
    -> tensor<3x4x16xf32> {
  %x = "qopt.dequantize"(%a, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 1, 0>}}
      : (tensor<3x4x32xf8E4M3FN>, tensor<1x4x1xf32>) -> tensor<3x4x32xf32>
  %y = "qopt.matmul"(%x, %w) : (tensor<3x4x32xf32>, tensor<32x16xf32>) -> tensor<3x4x16xf32>
  return %y : tensor<3x4x16xf32>
}

// CHECK-LABEL: @tensor_scale_moves_after(
// CHECK-NOT:     qopt.dequantize
// CHECK:         %[[Y:.+]] = "qopt.linear"
// CHECK:         arith.mulf %[[Y]]
func.func @tensor_scale_moves_after(%x: tensor<4x32xf32>, %bytes: tensor<16x16xui8>, %s: tensor<16x2xf8E4M3FN>, %p: tensor<1x1xf32>)
    -> tensor<4x16xf32> {
  %w = "qopt.bitcast"(%bytes) : (tensor<16x16xui8>) -> tensor<16x32xf4E2M1FN>
  %v0 = "qopt.dequantize"(%w, %s) {quantizer = {format = "e2m1", block = array<i64: 1, 16>, scale_format = "e4m3"}}
      : (tensor<16x32xf4E2M1FN>, tensor<16x2xf8E4M3FN>) -> tensor<16x32xf32>
  %b = "qopt.broadcast"(%p) {block = array<i64: 0, 0>} : (tensor<1x1xf32>) -> tensor<16x32xf32>
  %v = arith.mulf %v0, %b : tensor<16x32xf32>
  %t = "qopt.transpose"(%v) {permutation = array<i64: 1, 0>}
      : (tensor<16x32xf32>) -> tensor<32x16xf32>
  %y = "qopt.matmul"(%x, %t) : (tensor<4x32xf32>, tensor<32x16xf32>) -> tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}

// CHECK-LABEL: @negative_factor_varies_along_k(
// CHECK:         arith.mulf
// CHECK:         qopt.linear
func.func @negative_factor_varies_along_k(%x: tensor<4x32xf32>, %bytes: tensor<16x16xui8>, %s: tensor<16x2xf8E4M3FN>, %p: tensor<1x32xf32>)
    -> tensor<4x16xf32> {
  %w = "qopt.bitcast"(%bytes) : (tensor<16x16xui8>) -> tensor<16x32xf4E2M1FN>
  %v0 = "qopt.dequantize"(%w, %s) {quantizer = {format = "e2m1", block = array<i64: 1, 16>, scale_format = "e4m3"}}
      : (tensor<16x32xf4E2M1FN>, tensor<16x2xf8E4M3FN>) -> tensor<16x32xf32>
  %b = "qopt.broadcast"(%p) {block = array<i64: 0, 1>} : (tensor<1x32xf32>) -> tensor<16x32xf32>
  %v = arith.mulf %v0, %b : tensor<16x32xf32>
  %t = "qopt.transpose"(%v) {permutation = array<i64: 1, 0>}
      : (tensor<16x32xf32>) -> tensor<32x16xf32>
  %y = "qopt.matmul"(%x, %t) : (tensor<4x32xf32>, tensor<32x16xf32>) -> tensor<4x16xf32>
  return %y : tensor<4x16xf32>
}

// CHECK-LABEL: @int4_in_bytes(
// CHECK:         weight_quantizer = {block = array<i64: 1, 0>, format = "i4"}
func.func @int4_in_bytes(%x: tensor<3x4xf32>, %s: tensor<2x1xf32>) -> tensor<3x2xf32> {
  %w = arith.constant dense<[[-8, 7, 0, 1], [2, 5, -3, 4]]> : tensor<2x4xi8>
  %v = "qopt.dequantize"(%w, %s) {quantizer = {format = "i8", block = array<i64: 1, 0>}}
      : (tensor<2x4xi8>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %t = "qopt.transpose"(%v) {permutation = array<i64: 1, 0>} : (tensor<2x4xf32>) -> tensor<4x2xf32>
  %y = "qopt.matmul"(%x, %t) : (tensor<3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// CHECK-LABEL: @negative_one_code_is_wider(
// CHECK:         format = "i8"
func.func @negative_one_code_is_wider(%x: tensor<3x4xf32>, %s: tensor<2x1xf32>) -> tensor<3x2xf32> {
  %w = arith.constant dense<[[-8, 7, 0, 1], [2, 8, -3, 4]]> : tensor<2x4xi8>
  %v = "qopt.dequantize"(%w, %s) {quantizer = {format = "i8", block = array<i64: 1, 0>}}
      : (tensor<2x4xi8>, tensor<2x1xf32>) -> tensor<2x4xf32>
  %t = "qopt.transpose"(%v) {permutation = array<i64: 1, 0>} : (tensor<2x4xf32>) -> tensor<4x2xf32>
  %y = "qopt.matmul"(%x, %t) : (tensor<3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// CHECK-LABEL: @bag(
// CHECK:         "qopt.embedding_bag"(%arg0, %arg1,
func.func @bag(%c: tensor<6x16xf8E4M3FN>, %s: tensor<6x1xf32>) -> tensor<3x16xf32> {
  %rows = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 0>}}
      : (tensor<6x16xf8E4M3FN>, tensor<6x1xf32>) -> tensor<6x16xf32>
  %i = arith.constant dense<[0, 5, 5, 2]> : tensor<4xi64>
  %o = arith.constant dense<[0, 1, 1]> : tensor<3xi64>
  %y = "qopt.embedding_bag"(%rows, %i, %o) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>}
      : (tensor<6x16xf32>, tensor<4xi64>, tensor<3xi64>) -> tensor<3x16xf32>
  return %y : tensor<3x16xf32>
}

// WHY-DAG: "reason": "the table must have one scale, or one for each row"
// CHECK-LABEL: @negative_bag_with_column_scales(
// CHECK:         qopt.dequantize
func.func @negative_bag_with_column_scales(%c: tensor<6x16xf8E4M3FN>, %s: tensor<1x16xf32>)
    -> tensor<3x16xf32> {
  %rows = "qopt.dequantize"(%c, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 1>}}
      : (tensor<6x16xf8E4M3FN>, tensor<1x16xf32>) -> tensor<6x16xf32>
  %i = arith.constant dense<[0, 5, 5, 2]> : tensor<4xi64>
  %o = arith.constant dense<[0, 1, 1]> : tensor<3xi64>
  %y = "qopt.embedding_bag"(%rows, %i, %o) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>}
      : (tensor<6x16xf32>, tensor<4xi64>, tensor<3xi64>) -> tensor<3x16xf32>
  return %y : tensor<3x16xf32>
}
