// An epilogue asks for the next tile's part of what moves with its product, if that is large.
// RUN: qopt-opt --qopt-lower %s --split-input-file | FileCheck %s

// Four lines of the residual and four of the result; none of the bias.
// CHECK-LABEL:   module
// CHECK-COUNT-8: llvm.intr.prefetch
// CHECK-NOT:     llvm.intr.prefetch
func.func @large(%x: tensor<512x8xf32>, %w: tensor<128x8xf32>, %bias: tensor<1x128xf32>,
                 %residual: tensor<512x128xf32>) -> tensor<512x128xf32> {
  %p = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<512x8xf32>, tensor<128x8xf32>) -> tensor<512x128xf32>
  %spread = "qopt.broadcast"(%bias) {block = array<i64: 0, 1>}
      : (tensor<1x128xf32>) -> tensor<512x128xf32>
  %biased = arith.addf %p, %spread : tensor<512x128xf32>
  %y = arith.addf %biased, %residual : tensor<512x128xf32>
  return %y : tensor<512x128xf32>
}

// -----

// CHECK-LABEL: module
// CHECK-NOT:   llvm.intr.prefetch
func.func @small(%x: tensor<4x8xf32>, %w: tensor<128x8xf32>, %residual: tensor<4x128xf32>)
    -> tensor<4x128xf32> {
  %p = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<128x8xf32>) -> tensor<4x128xf32>
  %y = arith.addf %p, %residual : tensor<4x128xf32>
  return %y : tensor<4x128xf32>
}
