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

// Returning this product would keep its rows sorted, and it would then read the codes.
// RUN: qopt-run %s --entry choices --reference --output %t.0.npy --output %t.1.npy --output %t.2.npy
// RUN: qopt-run %s --check --entry sorted --input %t.0.npy --input %t.1.npy --input %t.2.npy \
// RUN:   | FileCheck %s --check-prefix=SORTED
// SORTED: ok {{.*}} after unsort-rows: all 12 elements are bit-identical
func.func @sorted(%x: tensor<2x2xbf16>, %choices: tensor<4xi64>, %w: tensor<2x3x7xbf16>) -> tensor<4x3xf32> {
  %tokens = "qopt.broadcast"(%x) {block = array<i64: 1, 4>} : (tensor<2x2xbf16>) -> tensor<2x7xbf16>
  %order = "qopt.argsort"(%choices) {axis = 0} : (tensor<4xi64>) -> tensor<4xi64>
  %two = "qopt.splat"() {value = 2} : () -> tensor<4xi64>
  %token = arith.divsi %order, %two : tensor<4xi64>
  %token1 = "qopt.reshape"(%token) : (tensor<4xi64>) -> tensor<4x1xi64>
  %token2 = "qopt.broadcast"(%token1) {block = array<i64: 1, 0>} : (tensor<4x1xi64>) -> tensor<4x7xi64>
  %rows = "qopt.gather"(%tokens, %token2) {axis = 0} : (tensor<2x7xbf16>, tensor<4x7xi64>) -> tensor<4x7xbf16>
  %codes = "qopt.cast"(%rows) : (tensor<4x7xbf16>) -> tensor<4x7xf6E3M2FN>
  %wide = "qopt.cast"(%codes) : (tensor<4x7xf6E3M2FN>) -> tensor<4x7xbf16>
  %scale = "qopt.splat"() {value = 2.953125} : () -> tensor<4x1xbf16>
  %scales = "qopt.broadcast"(%scale) {block = array<i64: 1, 0>} : (tensor<4x1xbf16>) -> tensor<4x7xbf16>
  %values = arith.mulf %wide, %scales : tensor<4x7xbf16>
  %columns = "qopt.reshape"(%values) : (tensor<4x7xbf16>) -> tensor<4x7x1xbf16>
  %expert = "qopt.gather"(%choices, %order) {axis = 0} : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  %expert1 = "qopt.reshape"(%expert) : (tensor<4xi64>) -> tensor<4x1x1xi64>
  %expert2 = "qopt.broadcast"(%expert1) {block = array<i64: 1, 0, 0>} : (tensor<4x1x1xi64>) -> tensor<4x3x7xi64>
  %matrices = "qopt.gather"(%w, %expert2) {axis = 0} : (tensor<2x3x7xbf16>, tensor<4x3x7xi64>) -> tensor<4x3x7xbf16>
  %y = "qopt.matmul"(%matrices, %columns) : (tensor<4x3x7xbf16>, tensor<4x7x1xbf16>) -> tensor<4x3x1xf32>
  %y2 = "qopt.reshape"(%y) : (tensor<4x3x1xf32>) -> tensor<4x3xf32>
  %zeros = "qopt.splat"() {value = 0.0} : () -> tensor<4x3xf32>
  %result = "qopt.scatter"(%zeros, %order, %y2) {axis = 0} : (tensor<4x3xf32>, tensor<4xi64>, tensor<4x3xf32>) -> tensor<4x3xf32>
  return %result : tensor<4x3xf32>
}
func.func @choices() -> (tensor<2x2xbf16>, tensor<4xi64>, tensor<2x3x7xbf16>) {
  %x = arith.constant dense<[[1.75, -1.25], [3.5, 0.875]]> : tensor<2x2xbf16>
  %choices = arith.constant dense<[1, 0, 0, 1]> : tensor<4xi64>
  %w = "qopt.splat"() {value = 1.5} : () -> tensor<2x3x7xbf16>
  return %x, %choices, %w : tensor<2x2xbf16>, tensor<4xi64>, tensor<2x3x7xbf16>
}

// Returning this product would keep its 64 rows, for which a kernel scales the weights first.
// RUN: qopt-run %s --check --entry picked | FileCheck %s --check-prefix=PICKED
// PICKED: ok {{.*}}qopt.matmul
// PICKED: ok {{.*}} after pick-rows-first: all 105 elements are bit-identical
// PICKED: ok {{.*}}qopt.linear
func.func @picked(%x: tensor<64x42xf32>, %codes: tensor<42x35xf8E4M3FN>, %scales: tensor<6x35xf32>) -> tensor<3x35xf32> {
  %w = "qopt.dequantize"(%codes, %scales) {quantizer = {format = "e4m3", block = array<i64: 8, 1>}}
      : (tensor<42x35xf8E4M3FN>, tensor<6x35xf32>) -> tensor<42x35xf32>
  %y = "qopt.matmul"(%x, %w) : (tensor<64x42xf32>, tensor<42x35xf32>) -> tensor<64x35xf32>
  %last = "qopt.slice"(%y) {axis = 0, start = 61} : (tensor<64x35xf32>) -> tensor<3x35xf32>
  return %last : tensor<3x35xf32>
}
