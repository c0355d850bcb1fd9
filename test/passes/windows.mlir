// RUN: qopt-opt %s --qopt-optimize --report=%t.json | FileCheck %s
// RUN: FileCheck %s --check-prefix=WHY < %t.json
// RUN: qopt-opt %s --qopt-expand | FileCheck %s --check-prefix=EXPANDED
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry
// EXPANDED-NOT: "qopt.

// CHECK-LABEL: @stays_channels_last(
// CHECK-NOT:     qopt.transpose
// CHECK:         return
func.func @stays_channels_last(%x: tensor<2x9x4xf32>, %w: tensor<4x3x4xf32>, %bias: tensor<1x4x1xf32>)
    -> tensor<2x9x4xf32> {
  %y = "qopt.conv"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>, size = array<i64: 3>,
      stride = array<i64: 1>, dilation = array<i64: 1>, pad_before = array<i64: 2>, pad_after = array<i64: 0>}
      : (tensor<2x9x4xf32>, tensor<4x3x4xf32>) -> tensor<2x9x4xf32>
  %first = "qopt.transpose"(%y) {permutation = array<i64: 0, 2, 1>} : (tensor<2x9x4xf32>) -> tensor<2x4x9xf32>
  %b = "qopt.broadcast"(%bias) {block = array<i64: 0, 1, 0>} : (tensor<1x4x1xf32>) -> tensor<2x4x9xf32>
  %sum = arith.addf %first, %b : tensor<2x4x9xf32>
  %last = "qopt.transpose"(%sum) {permutation = array<i64: 0, 2, 1>} : (tensor<2x4x9xf32>) -> tensor<2x9x4xf32>
  return %last : tensor<2x9x4xf32>
}

// CHECK-LABEL: @negative_transpose_of_no_layer(
// CHECK-NEXT:    qopt.transpose
// CHECK-NEXT:    math.absf
func.func @negative_transpose_of_no_layer(%x: tensor<2x9x4xf32>) -> tensor<2x4x9xf32> {
  %first = "qopt.transpose"(%x) {permutation = array<i64: 0, 2, 1>} : (tensor<2x9x4xf32>) -> tensor<2x4x9xf32>
  %y = math.absf %first : tensor<2x4x9xf32>
  return %y : tensor<2x4x9xf32>
}

// CHECK-LABEL: @groups_read_codes(
// CHECK-NOT:     qopt.dequantize
// CHECK-COUNT-2: "qopt.conv"{{.*}} input_quantizer = {{.*}} weight_quantizer
// CHECK-NEXT:    tensor.concat
func.func @groups_read_codes(%a: tensor<2x9x8xi8>, %s: tensor<1x1x1xf32>, %c: tensor<6x2x4xi8>, %u: tensor<6x1x1xf32>)
    -> tensor<2x4x6xf32> {
  %x = "qopt.dequantize"(%a, %s) {quantizer = {format = "i8", block = array<i64: 0, 0, 0>}}
      : (tensor<2x9x8xi8>, tensor<1x1x1xf32>) -> tensor<2x9x8xf32>
  %w = "qopt.dequantize"(%c, %u) {quantizer = {format = "i8", block = array<i64: 1, 0, 0>}}
      : (tensor<6x2x4xi8>, tensor<6x1x1xf32>) -> tensor<6x2x4xf32>
  %y = "qopt.conv"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>, groups = 2, size = array<i64: 2>,
      stride = array<i64: 2>, dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (tensor<2x9x8xf32>, tensor<6x2x4xf32>) -> tensor<2x4x6xf32>
  return %y : tensor<2x4x6xf32>
}

// CHECK-LABEL: @negative_scale_for_each_pixel(
// CHECK-NEXT:    qopt.dequantize
// WHY-DAG: a convolution's input must have one scale
func.func @negative_scale_for_each_pixel(%a: tensor<2x9x4xi8>, %s: tensor<2x9x1xf32>, %w: tensor<6x2x4xf32>)
    -> tensor<2x8x6xf32> {
  %x = "qopt.dequantize"(%a, %s) {quantizer = {format = "i8", block = array<i64: 1, 1, 0>}}
      : (tensor<2x9x4xi8>, tensor<2x9x1xf32>) -> tensor<2x9x4xf32>
  %y = "qopt.conv"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>, size = array<i64: 2>,
      stride = array<i64: 1>, dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (tensor<2x9x4xf32>, tensor<6x2x4xf32>) -> tensor<2x8x6xf32>
  return %y : tensor<2x8x6xf32>
}

// CHECK-LABEL: @negative_wide_zero_point(
// CHECK:         qopt.dequantize
// WHY-DAG: the zero point may not be a code
func.func @negative_wide_zero_point(%a: tensor<2x9x4xi8>, %z: tensor<1x1x1xi32>, %w: tensor<6x2x4xf32>)
    -> tensor<2x8x6xf32> {
  %s = "qopt.splat"() {value = 0.25} : () -> tensor<1x1x1xf32>
  %x = "qopt.dequantize"(%a, %s, %z) {quantizer = {format = "i8", block = array<i64: 0, 0, 0>, zero_point = "after_rounding"}}
      : (tensor<2x9x4xi8>, tensor<1x1x1xf32>, tensor<1x1x1xi32>) -> tensor<2x9x4xf32>
  %y = "qopt.conv"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>, size = array<i64: 2>,
      stride = array<i64: 1>, dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (tensor<2x9x4xf32>, tensor<6x2x4xf32>) -> tensor<2x8x6xf32>
  return %y : tensor<2x8x6xf32>
}

// CHECK-LABEL: @pool_on_codes(
// CHECK:         "qopt.pool"(%arg0)
// CHECK-NEXT:    qopt.dequantize
func.func @pool_on_codes(%a: tensor<2x9x4xi8>) -> tensor<2x10x4xf32> {
  %s = "qopt.splat"() {value = 0.25} : () -> tensor<1x1x1xf32>
  %x = "qopt.dequantize"(%a, %s) {quantizer = {format = "i8", block = array<i64: 0, 0, 0>}}
      : (tensor<2x9x4xi8>, tensor<1x1x1xf32>) -> tensor<2x9x4xf32>
  %y = "qopt.pool"(%x) {kind = "max", size = array<i64: 2>, stride = array<i64: 1>, dilation = array<i64: 1>,
      pad_before = array<i64: 1>, pad_after = array<i64: 1>} : (tensor<2x9x4xf32>) -> tensor<2x10x4xf32>
  return %y : tensor<2x10x4xf32>
}

// The first window's maximum is minus infinity, which has no code.
// CHECK-LABEL: @negative_window_of_padding(
// CHECK:         qopt.dequantize
// CHECK-NEXT:    qopt.pool
// WHY-DAG: a window may cover nothing but padding
func.func @negative_window_of_padding(%a: tensor<2x9x4xi8>) -> tensor<2x10x4xf32> {
  %s = "qopt.splat"() {value = 0.25} : () -> tensor<1x1x1xf32>
  %x = "qopt.dequantize"(%a, %s) {quantizer = {format = "i8", block = array<i64: 0, 0, 0>}}
      : (tensor<2x9x4xi8>, tensor<1x1x1xf32>) -> tensor<2x9x4xf32>
  %y = "qopt.pool"(%x) {kind = "max", size = array<i64: 2>, stride = array<i64: 1>, dilation = array<i64: 1>,
      pad_before = array<i64: 2>, pad_after = array<i64: 0>} : (tensor<2x9x4xf32>) -> tensor<2x10x4xf32>
  return %y : tensor<2x10x4xf32>
}
