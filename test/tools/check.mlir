// --check accepts what the contract allows.
// RUN: qopt-run %s --check --entry pooled_codes --report | FileCheck %s
// RUN: qopt-run %s --entry huge_bag --reference --output %t.npy
// RUN: qopt-run %s --check --entry mean --input %t.npy

// The product reads the pooled codes, and so skips their rounding to bf16.
// CHECK: pool-on-codes
func.func @pooled_codes(%a: tensor<1x9x4xi8>, %w: tensor<1x4x3xbf16>) -> tensor<1x8x3xf32> {
  %s = "qopt.splat"() {value = 1.2109375} : () -> tensor<1x1x1xbf16>
  %x = "qopt.dequantize"(%a, %s) {quantizer = {format = "i8", block = array<i64: 0, 0, 0>, scale_format = "bf16"}}
      : (tensor<1x9x4xi8>, tensor<1x1x1xbf16>) -> tensor<1x9x4xbf16>
  %max = "qopt.pool"(%x) {kind = "max", size = array<i64: 2>, stride = array<i64: 1>, dilation = array<i64: 1>,
      pad_before = array<i64: 0>, pad_after = array<i64: 0>} : (tensor<1x9x4xbf16>) -> tensor<1x8x4xbf16>
  %y = "qopt.matmul"(%max, %w) : (tensor<1x8x4xbf16>, tensor<1x4x3xbf16>) -> tensor<1x8x3xf32>
  return %y : tensor<1x8x3xf32>
}

// A mean's sum overflows in f32, though the mean would not.
func.func @mean(%table: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %indices = "qopt.splat"() {value = 0} : () -> tensor<2xi32>
  %offsets = "qopt.splat"() {value = 0} : () -> tensor<1xi32>
  %y = "qopt.embedding_bag"(%table, %indices, %offsets) {mean, operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>}
      : (tensor<1x4xf32>, tensor<2xi32>, tensor<1xi32>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}
func.func @huge_bag() -> tensor<1x4xf32> {
  %table = "qopt.splat"() {value = 3.0e38} : () -> tensor<1x4xf32>
  return %table : tensor<1x4xf32>
}
