// DeepSeek's rotary embedding. LLVM's vector-combine once took the row's number for an exact quotient,
// and so read the wrong elements for the last third of each row.
// RUN: qopt-run %s --check | FileCheck %s
// CHECK: all 2112 elements are bit-identical
func.func @main(%arg0: tensor<11x192xf32>, %arg1: tensor<1x11x32xf32>, %arg2: tensor<1x11x32xf32>) -> tensor<1x4x11x48xf32> {
  %0 = "qopt.reshape"(%arg0) : (tensor<11x192xf32>) -> tensor<1x11x4x48xf32>
  %1 = "qopt.transpose"(%0) {permutation = array<i64: 0, 2, 1, 3>} : (tensor<1x11x4x48xf32>) -> tensor<1x4x11x48xf32>
  %2 = "qopt.slice"(%1) {axis = 3 : i64, start = 0 : i64} : (tensor<1x4x11x48xf32>) -> tensor<1x4x11x16xf32>
  %3 = "qopt.slice"(%1) {axis = 3 : i64, start = 16 : i64} : (tensor<1x4x11x48xf32>) -> tensor<1x4x11x32xf32>
  %4 = "qopt.slice"(%arg1) {axis = 2 : i64, start = 0 : i64} : (tensor<1x11x32xf32>) -> tensor<1x11x16xf32>
  %5 = "qopt.reshape"(%4) : (tensor<1x11x16xf32>) -> tensor<1x1x11x16xf32>
  %6 = "qopt.slice"(%arg2) {axis = 2 : i64, start = 0 : i64} : (tensor<1x11x32xf32>) -> tensor<1x11x16xf32>
  %7 = "qopt.reshape"(%6) : (tensor<1x11x16xf32>) -> tensor<1x1x11x16xf32>
  %8 = "qopt.slice"(%3) {axis = 3 : i64, start = 0 : i64, step = 2 : i64} : (tensor<1x4x11x32xf32>) -> tensor<1x4x11x16xf32>
  %9 = "qopt.slice"(%3) {axis = 3 : i64, start = 1 : i64, step = 2 : i64} : (tensor<1x4x11x32xf32>) -> tensor<1x4x11x16xf32>
  %10 = "qopt.broadcast"(%5) {block = array<i64: 1, 0, 1, 1>} : (tensor<1x1x11x16xf32>) -> tensor<1x4x11x16xf32>
  %11 = arith.mulf %8, %10 : tensor<1x4x11x16xf32>
  %12 = "qopt.broadcast"(%7) {block = array<i64: 1, 0, 1, 1>} : (tensor<1x1x11x16xf32>) -> tensor<1x4x11x16xf32>
  %13 = arith.mulf %9, %12 : tensor<1x4x11x16xf32>
  %14 = arith.subf %11, %13 : tensor<1x4x11x16xf32>
  %15 = arith.mulf %9, %10 : tensor<1x4x11x16xf32>
  %16 = arith.mulf %8, %12 : tensor<1x4x11x16xf32>
  %17 = arith.addf %15, %16 : tensor<1x4x11x16xf32>
  %concat = tensor.concat dim(3) %14, %17 : (tensor<1x4x11x16xf32>, tensor<1x4x11x16xf32>) -> tensor<1x4x11x32xf32>
  %concat_0 = tensor.concat dim(3) %2, %concat : (tensor<1x4x11x16xf32>, tensor<1x4x11x32xf32>) -> tensor<1x4x11x48xf32>
  %18 = "qopt.splat"() {value = 0.37991783022880554 : f64} : () -> tensor<1x4x11x48xf32>
  %19 = arith.mulf %concat_0, %18 : tensor<1x4x11x48xf32>
  return %19 : tensor<1x4x11x48xf32>
}
