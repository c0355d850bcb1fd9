// RUN: qopt-opt %s --qopt-cse | FileCheck %s

// CHECK-LABEL: @equal_ops_merge(
// CHECK-NEXT:    %[[A:.+]] = "qopt.cast"
// CHECK-NEXT:    arith.addf %[[A]], %[[A]]
func.func @equal_ops_merge(%x: tensor<4x64xf32>) -> tensor<4x64xbf16> {
  %a = "qopt.cast"(%x) : (tensor<4x64xf32>) -> tensor<4x64xbf16>
  %b = "qopt.cast"(%x) : (tensor<4x64xf32>) -> tensor<4x64xbf16>
  %dead = "qopt.cast"(%x) : (tensor<4x64xf32>) -> tensor<4x64xf16>
  %c = arith.addf %a, %b : tensor<4x64xbf16>
  return %c : tensor<4x64xbf16>
}

// CHECK-LABEL: @negative_attributes_differ(
// CHECK-NEXT:    qopt.cast
// CHECK-NEXT:    qopt.cast
func.func @negative_attributes_differ(%x: tensor<4x64xf32>)
    -> (tensor<4x64xf8E4M3FN>, tensor<4x64xf8E4M3FN>) {
  %a = "qopt.cast"(%x) : (tensor<4x64xf32>) -> tensor<4x64xf8E4M3FN>
  %b = "qopt.cast"(%x) {saturate} : (tensor<4x64xf32>) -> tensor<4x64xf8E4M3FN>
  return %a, %b : tensor<4x64xf8E4M3FN>, tensor<4x64xf8E4M3FN>
}
