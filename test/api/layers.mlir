// A graph that reaches generated code and the runtime's matmul, convolution and attention, for
// endurance_test.c.
// RUN: qopt-run %s --check --report | FileCheck %s
// CHECK-DAG: (matmul)
// CHECK-DAG: (conv)
// CHECK-DAG: (attention)
#row = {format = "e4m3", block = array<i64: 1, 0>}
!x = tensor<?x128xf32, ["rows"]>
!codes = tensor<?x128xf8E4M3FN, ["rows"]>
!scales = tensor<?x1xf32, ["rows"]>
!image = tensor<1x?x128xf32, ["rows"]>
!heads = tensor<1x1x?x128xf32, ["rows"]>
!result = tensor<1x?x1x128xf32, ["rows"]>

func.func @main(%x: !x, %filters: tensor<128x1x128xf32>) -> !result {
  %scales = "qopt.scale"(%x)
      {quantizer = {format = "e4m3", block = array<i64: 1, 0>, rule = "amax", divisor = 448.0}}
      : (!x) -> !scales
  %codes = "qopt.quantize"(%x, %scales) {quantizer = #row} : (!x, !scales) -> !codes
  %weight = "qopt.splat"() {value = 0.125} : () -> tensor<128x128xbf16>
  %product = "qopt.linear"(%codes, %scales, %weight)
      {operandSegmentSizes = array<i32: 1, 1, 0, 1, 0, 0>, input_quantizer = #row}
      : (!codes, !scales, tensor<128x128xbf16>) -> !x
  %sum = arith.addf %product, %x : !x
  %image = "qopt.reshape"(%sum) : (!x) -> !image
  %mixed = "qopt.conv"(%image, %filters) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>,
      size = array<i64: 1>, stride = array<i64: 1>, dilation = array<i64: 1>,
      pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (!image, tensor<128x1x128xf32>) -> !image
  %heads = "qopt.reshape"(%mixed) : (!image) -> !heads
  %y = "qopt.attention"(%heads, %heads, %heads)
      {operandSegmentSizes = array<i32: 1, 1, 0, 0, 1, 0, 0, 0>, scale = 1.0e-3}
      : (!heads, !heads, !heads) -> !result
  return %y : !result
}
