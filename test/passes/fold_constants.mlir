// RUN: qopt-opt %s --qopt-fold-constants | FileCheck %s

// CHECK-LABEL: @narrowing_folds(
// CHECK-NEXT:    arith.constant dense<[1, 2, -300]>
// CHECK-NEXT:    return
func.func @narrowing_folds() -> tensor<3xi32> {
  %w = arith.constant dense<[1.0, 2.5, -300.0]> : tensor<3xf32>
  %q = "qopt.cast"(%w) : (tensor<3xf32>) -> tensor<3xi32>
  return %q : tensor<3xi32>
}

// CHECK-LABEL: @negative_weights_stay_narrow(
// CHECK:         qopt.dequantize
func.func @negative_weights_stay_narrow() -> tensor<3xf32> {
  %w = arith.constant dense<[1, 2, 3]> : tensor<3xi8>
  %s = "qopt.splat"() {value = 0.5} : () -> tensor<1xf32>
  %d = "qopt.dequantize"(%w, %s) {quantizer = {format = "i8", block = array<i64: 0>}}
      : (tensor<3xi8>, tensor<1xf32>) -> tensor<3xf32>
  return %d : tensor<3xf32>
}
