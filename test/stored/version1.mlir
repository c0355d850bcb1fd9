// What users have stored must keep working, so neither this graph nor Inputs/version1.ll, the
// library that it was compiled to, may ever be edited or made again.
// RUN: clang -shared -fPIC %S/Inputs/version1.ll -Wno-override-module %runtime -o %t.so
// RUN: qopt-run %s --entry inputs --reference --output %t.x.npy --output %t.s.npy
// RUN: qopt-run %s --input %t.x.npy --input %t.s.npy | FileCheck %s
// RUN: qopt-run %t.so --input %t.x.npy --input %t.s.npy | FileCheck %s
// CHECK: 636, -440
// CHECK: 532, 141804
#rows = {format = "i8", block = array<i64: 1, 0>}
#groups = {format = "i4", block = array<i64: 1, 8>}
#tensor = {format = "e4m3", block = array<i64: 0, 0>}
!codes = tensor<?x16xi8, ["m"]>
!scales = tensor<?x1xf32, ["m"]>
!y = tensor<?x2xf32, ["m"]>
module attributes {qopt.version = 1} {
  func.func @main(%x: !codes, %s: !scales) -> (!y, !y) {
    %w = arith.constant dense<[[1, -2, 3, -4, 5, -6, 7, -8, 0, 1, 2, 3, 4, 5, 6, 7],
                               [7, 6, 5, 4, 3, 2, 1, 0, -1, -1, -2, -3, -5, -8, 3, 2]]> : tensor<2x16xi4>
    %ws = arith.constant dense<[[0.5, 2.0], [0.25, 1.0]]> : tensor<2x2xf32>
    %y = "qopt.linear"(%x, %s, %w, %ws) {operandSegmentSizes = array<i32: 1, 1, 0, 1, 1, 0>,
        input_quantizer = #rows, weight_quantizer = #groups}
        : (!codes, !scales, tensor<2x16xi4>, tensor<2x2xf32>) -> !y
    %v = arith.constant dense<[[1.5, -0.25], [448.0, 3.0]]> : tensor<2x2xf8E4M3FN>
    %vs = arith.constant dense<0.5> : tensor<1x1xf32>
    %z = "qopt.linear"(%y, %v, %vs) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>,
        weight_quantizer = #tensor} : (!y, tensor<2x2xf8E4M3FN>, tensor<1x1xf32>) -> !y
    return %y, %z : !y, !y
  }
  func.func @inputs() -> (tensor<1x16xi8>, tensor<1x1xf32>) {
    %x = arith.constant dense<[[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, -16]]> : tensor<1x16xi8>
    %s = arith.constant dense<2.0> : tensor<1x1xf32>
    return %x, %s : tensor<1x16xi8>, tensor<1x1xf32>
  }
}
