// Inputs/version1_layers.ll is this graph as qopt 0.1.0 compiled it, and neither may ever be edited
// or made again. The fields of each call differ from one another, so that moving one shows.
// RUN: clang -shared -fPIC %S/Inputs/version1_layers.ll -Wno-override-module %runtime -o %t.so
// RUN: qopt-run %s --entry inputs --reference --output %t.safetensors
// RUN: qopt-run %s --input %t.safetensors --reference | tr -d '\n' | FileCheck %s
// RUN: qopt-run %s --input %t.safetensors | tr -d '\n' | FileCheck %s
// RUN: qopt-run %t.so --input %t.safetensors | tr -d '\n' | FileCheck %s
// CHECK: 0.75, 18 32, -15.5 80.625, 4.5 54.625, 23.5 8, 23 19.625, 77.5
// CHECK: 10 10 170 170 65.315{{[0-9]*}} 54.590{{[0-9]*}} 48.116{{[0-9]*}} 36.162
// CHECK: 5.75, -11, -17.75 12, 23, -22
!image = tensor<1x5x4x2xui8>
!queries = tensor<1x4x2x3xf32>
!keys = tensor<1x2x5x3xi8>
!values = tensor<1x2x5x1xui8>
!table = tensor<4x3xi8>
!conv = tensor<1x2x3x2xf32>
!attention = tensor<1x2x4x1xf32>
!bags = tensor<2x3xf32>
module attributes {qopt.version = 1} {
  func.func @main(%image: !image {qopt.name = "image"}, %q: !queries {qopt.name = "q"},
                  %k: !keys {qopt.name = "k"}, %v: !values {qopt.name = "v"},
                  %indices: tensor<6xi32> {qopt.name = "indices"}) -> (!conv, !attention, !bags) {
    %filters = arith.constant dense<[[[[1, -2], [3, 4]], [[-5, 6], [7, 0]], [[2, 2], [-1, 9]]],
                                     [[[4, 1], [0, -3]], [[8, -7], [2, 5]], [[-6, 3], [1, 1]]]]> : tensor<2x3x2x2xi8>
    %filter_scales = arith.constant dense<[[[[0.5]]], [[[2.0]]]]> : tensor<2x1x1x1xf32>
    %image_scale = arith.constant dense<0.25> : tensor<1x1x1x1xf32>
    %image_zero = arith.constant dense<3> : tensor<1x1x1x1xui8>
    %conv = "qopt.conv"(%image, %image_scale, %image_zero, %filters, %filter_scales)
        {operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>,
         input_quantizer = {format = "u8", block = array<i64: 0, 0, 0, 0>, zero_point = "after_rounding"},
         weight_quantizer = {format = "i8", block = array<i64: 1, 0, 0, 0>},
         size = array<i64: 3, 2>, stride = array<i64: 2, 1>, dilation = array<i64: 1, 2>,
         pad_before = array<i64: 0, 1>, pad_after = array<i64: 0, 0>}
        : (!image, tensor<1x1x1x1xf32>, tensor<1x1x1x1xui8>, tensor<2x3x2x2xi8>, tensor<2x1x1x1xf32>) -> !conv

    %key_scale = arith.constant dense<0.125> : tensor<f32>
    %key_zero = arith.constant dense<1.0> : tensor<f32>
    %value_scale = arith.constant dense<2.0> : tensor<f32>
    %value_zero = arith.constant dense<5.0> : tensor<f32>
    %row = arith.constant dense<[[[[0.0, 0.5, 9.0, 9.0, 9.0], [-1.0, 0.25, 9.0, 9.0, 9.0]]]]> : tensor<1x1x2x5xf32>
    %mask = "qopt.broadcast"(%row) {block = array<i64: 1, 0, 1, 1>} : (tensor<1x1x2x5xf32>) -> tensor<1x4x2x5xf32>
    %attention = "qopt.attention"(%q, %k, %key_scale, %key_zero, %v, %value_scale, %value_zero, %mask)
        {operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 1>, scale = 0.75, causal}
        : (!queries, !keys, tensor<f32>, tensor<f32>, !values, tensor<f32>, tensor<f32>, tensor<1x4x2x5xf32>) -> !attention

    %table = arith.constant dense<[[1, 2, 3], [-4, 5, 6], [7, -8, 9], [10, 11, -12]]> : !table
    %scales = arith.constant dense<[[0.5], [2.0], [4.0], [0.25]]> : tensor<4x1xf32>
    %zeros = arith.constant dense<[[1], [-2], [0], [3]]> : tensor<4x1xi32>
    %offsets = arith.constant dense<[0, 4, 6]> : tensor<3xi32>
    %weights = arith.constant dense<[1.0, 2.0, 3.0, -1.0, 0.5, 8.0]> : tensor<6xf32>
    %bags = "qopt.embedding_bag"(%table, %scales, %zeros, %indices, %offsets, %weights)
        {operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1>, padding_index = 2, has_last_offset,
         quantizer = {format = "i8", block = array<i64: 1, 0>, zero_point = "after_rounding"}}
        : (!table, tensor<4x1xf32>, tensor<4x1xi32>, tensor<6xi32>, tensor<3xi32>, tensor<6xf32>) -> !bags
    return %conv, %attention, %bags : !conv, !attention, !bags
  }
  func.func @inputs() -> (!image {qopt.name = "image"}, !queries {qopt.name = "q"}, !keys {qopt.name = "k"},
                          !values {qopt.name = "v"}, tensor<6xi32> {qopt.name = "indices"}) {
    %image = arith.constant dense<[[[[1, 9], [4, 0], [7, 2], [200, 5]], [[3, 8], [6, 6], [0, 1], [2, 11]],
        [[5, 5], [9, 3], [1, 30], [8, 7]], [[12, 0], [2, 4], [6, 9], [3, 1]], [[7, 7], [0, 50], [4, 2], [9, 6]]]]> : !image
    %q = arith.constant dense<[[[[1.0, 0.0, -1.0], [0.5, 2.0, 1.0]], [[2.0, 1.0, 0.0], [-1.0, 0.5, 3.0]],
        [[0.0, 1.0, 1.0], [1.5, -2.0, 0.5]], [[1.0, 1.0, 1.0], [-0.5, 1.0, 2.0]]]]> : !queries
    %k = arith.constant dense<[[[[4, -3, 8], [-6, 9, 2], [1, 1, 1], [5, 0, 7], [2, 3, 4]],
        [[7, 2, -5], [0, -4, 6], [9, 9, 9], [1, 2, 3], [-8, 5, 0]]]]> : !keys
    %v = arith.constant dense<[[[[10], [40], [1], [2], [3]], [[90], [20], [4], [5], [6]]]]> : !values
    %indices = arith.constant dense<[3, 0, 2, 1, 1, 3]> : tensor<6xi32>
    return %image, %q, %k, %v, %indices : !image, !queries, !keys, !values, tensor<6xi32>
  }
}
