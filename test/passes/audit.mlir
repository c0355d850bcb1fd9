// RUN: qopt-compile %s --emit=llvm -o %t --report 2>&1 | FileCheck %s

// The weights are widened, the sum is a matrix product, and the weighted sum is neither.
// CHECK:     2 declined
// CHECK-DAG: declined keep-weights-narrow at {{.*}}: its weights are widened from i8 to f32
// CHECK-DAG: declined form-linear at {{.*}}: the graph spells this matrix product as a sum
func.func @main(%x: tensor<2x4xf32>, %y: tensor<1x3x4xf32>, %row: tensor<1x4xf32>)
    -> (tensor<2x2xf32>, tensor<2x3x1xf32>, tensor<2x1xf32>) {
  %codes = arith.constant dense<[[1, 2], [3, 4], [5, 6], [7, 8]]> : tensor<4x2xi8>
  %wide = "qopt.cast"(%codes) : (tensor<4x2xi8>) -> tensor<4x2xf32>
  %w = math.tanh %wide : tensor<4x2xf32>
  %widened = "qopt.matmul"(%x, %w) : (tensor<2x4xf32>, tensor<4x2xf32>) -> tensor<2x2xf32>

  %rows = "qopt.reshape"(%x) : (tensor<2x4xf32>) -> tensor<2x1x4xf32>
  %a = "qopt.broadcast"(%rows) {block = array<i64: 1, 0, 1>} : (tensor<2x1x4xf32>) -> tensor<2x3x4xf32>
  %b = "qopt.broadcast"(%y) {block = array<i64: 0, 1, 1>} : (tensor<1x3x4xf32>) -> tensor<2x3x4xf32>
  %terms = arith.mulf %a, %b : tensor<2x3x4xf32>
  %spelled = "qopt.reduce"(%terms) {block = array<i64: 1, 1, 0>, kind = "sum"}
      : (tensor<2x3x4xf32>) -> tensor<2x3x1xf32>

  %factors = "qopt.broadcast"(%row) {block = array<i64: 0, 1>} : (tensor<1x4xf32>) -> tensor<2x4xf32>
  %weighted = arith.mulf %x, %factors : tensor<2x4xf32>
  %sums = "qopt.reduce"(%weighted) {block = array<i64: 1, 0>, kind = "sum"}
      : (tensor<2x4xf32>) -> tensor<2x1xf32>
  return %widened, %spelled, %sums : tensor<2x2xf32>, tensor<2x3x1xf32>, tensor<2x1xf32>
}
