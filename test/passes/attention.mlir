// RUN: qopt-opt %s --qopt-form-attention --report=%t.json | FileCheck %s
// RUN: FileCheck %s --check-prefix=WHY < %t.json
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry
// RUN: qopt-opt %s --qopt-expand | not grep '"qopt\.'

#row = array<i64: 1, 1, 1, 0>
#plain = array<i32: 1, 1, 0, 0, 1, 0, 0, 0>
#masked = array<i32: 1, 1, 0, 0, 1, 0, 0, 1>
!rows = tensor<1x4x10x8xf32>
!columns = tensor<1x4x8x10xf32>
!scores = tensor<1x4x10x10xf32>
!per_row = tensor<1x4x10x1xf32>
!result = tensor<1x10x4x8xf32>
!half = tensor<1x4x10x8xbf16>

// CHECK-LABEL: @spelled(
// CHECK:         %[[K:.+]] = "qopt.transpose"(%arg1)
// CHECK:         "qopt.attention"(%arg0, %[[K]], %arg2, %arg3) {nan_if_hidden, {{.*}}scale = 2.5{{0*}}e-01
// CHECK-NOT:     matmul
func.func @spelled(%q: !rows, %k: !columns, %v: !rows, %bias: !scores) -> !rows {
  %product = "qopt.matmul"(%q, %k) : (!rows, !columns) -> !scores
  %four = "qopt.splat"() {value = 4.0} : () -> !scores
  %scaled = arith.divf %product, %four : !scores
  %x = arith.addf %scaled, %bias : !scores
  %peak = "qopt.reduce"(%x) {kind = "max", block = #row} : (!scores) -> !per_row
  %peaks = "qopt.broadcast"(%peak) {block = #row} : (!per_row) -> !scores
  %shifted = arith.subf %x, %peaks : !scores
  %powers = math.exp %shifted : !scores
  %sum = "qopt.reduce"(%powers) {kind = "sum", block = #row} : (!scores) -> !per_row
  %sums = "qopt.broadcast"(%sum) {block = #row} : (!per_row) -> !scores
  %weights = arith.divf %powers, %sums : !scores
  %y = "qopt.matmul"(%weights, %v) : (!scores, !rows) -> !rows
  return %y : !rows
}

// CHECK-LABEL: @negative_weights_are_returned(
// CHECK-NOT:     qopt.attention
// WHY-DAG:     something else reads the scores or the weights
func.func @negative_weights_are_returned(%q: !rows, %k: !columns, %v: !rows) -> (!rows, !scores) {
  %x = "qopt.matmul"(%q, %k) : (!rows, !columns) -> !scores
  %peak = "qopt.reduce"(%x) {kind = "max", block = #row} : (!scores) -> !per_row
  %peaks = "qopt.broadcast"(%peak) {block = #row} : (!per_row) -> !scores
  %shifted = arith.subf %x, %peaks : !scores
  %powers = math.exp %shifted : !scores
  %sum = "qopt.reduce"(%powers) {kind = "sum", block = #row} : (!scores) -> !per_row
  %sums = "qopt.broadcast"(%sum) {block = #row} : (!per_row) -> !scores
  %weights = arith.divf %powers, %sums : !scores
  %y = "qopt.matmul"(%weights, %v) : (!scores, !rows) -> !rows
  return %y, %weights : !rows, !scores
}

// CHECK-LABEL: @negative_scores_are_rounded(
// CHECK-NOT:     qopt.attention
// WHY-DAG:     the graph rounds the scores or the weights to less than f32
func.func @negative_scores_are_rounded(%q: !rows, %k: !columns, %v: !rows) -> !rows {
  %product = "qopt.matmul"(%q, %k) : (!rows, !columns) -> !scores
  %narrow = "qopt.cast"(%product) : (!scores) -> tensor<1x4x10x10xbf16>
  %x = "qopt.cast"(%narrow) : (tensor<1x4x10x10xbf16>) -> !scores
  %peak = "qopt.reduce"(%x) {kind = "max", block = #row} : (!scores) -> !per_row
  %peaks = "qopt.broadcast"(%peak) {block = #row} : (!per_row) -> !scores
  %shifted = arith.subf %x, %peaks : !scores
  %powers = math.exp %shifted : !scores
  %sum = "qopt.reduce"(%powers) {kind = "sum", block = #row} : (!scores) -> !per_row
  %sums = "qopt.broadcast"(%sum) {block = #row} : (!per_row) -> !scores
  %weights = arith.divf %powers, %sums : !scores
  %y = "qopt.matmul"(%weights, %v) : (!scores, !rows) -> !rows
  return %y : !rows
}

// CHECK-LABEL: @repeated_heads(
// CHECK-NEXT:    "qopt.attention"(%arg0, %arg1, %arg1)
func.func @repeated_heads(%q: !rows, %kv: tensor<1x2x10x8xf32>) -> !result {
  %all = "qopt.broadcast"(%kv) {block = array<i64: 1, 2, 1, 1>} : (tensor<1x2x10x8xf32>) -> !rows
  %y = "qopt.attention"(%q, %all, %all) {causal, scale = 0.5, operandSegmentSizes = #plain}
      : (!rows, !rows, !rows) -> !result
  return %y : !result
}

// Heads 0, 1, 0, 1 are not groups.
// CHECK-LABEL: @negative_tiled_heads(
// CHECK:         "qopt.broadcast"
func.func @negative_tiled_heads(%q: !rows, %kv: tensor<1x160xf32>) -> !result {
  %twice = "qopt.broadcast"(%kv) {block = array<i64: 0, 1>} : (tensor<1x160xf32>) -> tensor<2x160xf32>
  %all = "qopt.reshape"(%twice) : (tensor<2x160xf32>) -> !rows
  %y = "qopt.attention"(%q, %all, %all) {scale = 0.5, operandSegmentSizes = #plain}
      : (!rows, !rows, !rows) -> !result
  return %y : !result
}

// CHECK-LABEL: @boolean_mask(
// CHECK-NEXT:    "qopt.attention"(%arg0, %arg0, %arg0, %arg1)
func.func @boolean_mask(%x: !rows, %visible: tensor<1x4x10x10xi1>) -> !result {
  %zero = "qopt.splat"() {value = 0.0} : () -> !scores
  %hidden = "qopt.splat"() {value = 0xFFF0000000000000 : f64} : () -> !scores
  %mask = arith.select %visible, %zero, %hidden : tensor<1x4x10x10xi1>, !scores
  %y = "qopt.attention"(%x, %x, %x, %mask) {scale = 0.5, operandSegmentSizes = #masked}
      : (!rows, !rows, !rows, !scores) -> !result
  return %y : !result
}

// CHECK-LABEL: @negative_finite_mask(
// CHECK:         arith.select
func.func @negative_finite_mask(%x: !rows, %visible: tensor<1x4x10x10xi1>) -> !result {
  %zero = "qopt.splat"() {value = 0.0} : () -> !scores
  %low = "qopt.splat"() {value = -1.0e4} : () -> !scores
  %mask = arith.select %visible, %zero, %low : tensor<1x4x10x10xi1>, !scores
  %y = "qopt.attention"(%x, %x, %x, %mask) {scale = 0.5, operandSegmentSizes = #masked}
      : (!rows, !rows, !rows, !scores) -> !result
  return %y : !result
}

// CHECK-LABEL: @codes(
// CHECK-NOT:     dequantize
// CHECK:         "qopt.attention"(%arg0, %arg1, %[[S:[0-9]+]], %arg1, %[[S]])
func.func @codes(%q: !rows, %codes: tensor<1x4x10x8xi8>) -> !result {
  %s = "qopt.splat"() {value = 0.015625} : () -> tensor<1x1x1x1xf32>
  %kv = "qopt.dequantize"(%codes, %s) {quantizer = {format = "i8", block = array<i64: 0, 0, 0, 0>}}
      : (tensor<1x4x10x8xi8>, tensor<1x1x1x1xf32>) -> !rows
  %y = "qopt.attention"(%q, %kv, %kv) {scale = 0.5, operandSegmentSizes = #plain}
      : (!rows, !rows, !rows) -> !result
  return %y : !result
}

// CHECK-LABEL: @negative_scale_per_row(
// CHECK:         "qopt.dequantize"
// WHY-DAG:     attention reads 8-bit codes with one scale, not i8 with 40
func.func @negative_scale_per_row(%q: !rows, %codes: tensor<1x4x10x8xi8>, %s: !per_row) -> !result {
  %kv = "qopt.dequantize"(%codes, %s) {quantizer = {format = "i8", block = array<i64: 1, 1, 1, 0>}}
      : (tensor<1x4x10x8xi8>, !per_row) -> !rows
  %y = "qopt.attention"(%q, %kv, %kv) {scale = 0.5, operandSegmentSizes = #plain}
      : (!rows, !rows, !rows) -> !result
  return %y : !result
}

// CHECK-LABEL: @bf16_after_a_cache_update(
func.func @bf16_after_a_cache_update(%q: !half, %cache: !half, %rows: tensor<1x4x3x8xbf16>)
    -> (!result, !half {qopt.updates = 1}) {
  %ones = "qopt.splat"() {value = 1} : () -> tensor<3xi64>
  %at = "qopt.cumsum"(%ones) {axis = 0} : (tensor<3xi64>) -> tensor<3xi64>
  %kv = "qopt.scatter"(%cache, %at, %rows) {axis = 2}
      : (!half, tensor<3xi64>, tensor<1x4x3x8xbf16>) -> !half
  %y = "qopt.attention"(%q, %kv, %kv) {scale = 0.5, operandSegmentSizes = #plain}
      : (!half, !half, !half) -> !result
  %sums = "qopt.cumsum"(%y) {axis = 1} : (!result) -> !result
  return %sums, %kv : !result, !half
}
