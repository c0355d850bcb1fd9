// RUN: qopt-opt %s --split-input-file --verify-diagnostics

func.func @f(%a0: tensor<2xf32>, %a1: tensor<2xf32>, %a2: tensor<2xf32>) {
  // expected-error @+1 {{axes [batch, head, position, depth]}}
  %y = "qopt.attention"(%a0, %a1, %a2) {scale = 1.0, operandSegmentSizes = array<i32: 1, 1, 0, 0, 1, 0, 0, 0>}
      : (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<1x2x2x2xf32>
  return
}

// -----

func.func @f(%a0: tensor<1x2x2x2xi8>, %a1: tensor<1x2x2x2xf32>, %a2: tensor<1x2x2x2xf32>) {
  // expected-error @+1 {{needs a query in f32, bf16 or f16}}
  %y = "qopt.attention"(%a0, %a1, %a2) {scale = 1.0, operandSegmentSizes = array<i32: 1, 1, 0, 0, 1, 0, 0, 0>}
      : (tensor<1x2x2x2xi8>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xf32>
  return
}

// -----

func.func @f(%a0: tensor<1x2x2x2xf32>, %a1: tensor<1x2x2x2xf32>, %a2: tensor<1x2x2x2xf32>) {
  // expected-error @+1 {{gives f32}}
  %y = "qopt.attention"(%a0, %a1, %a2) {scale = 1.0, operandSegmentSizes = array<i32: 1, 1, 0, 0, 1, 0, 0, 0>}
      : (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xbf16>
  return
}

// -----

func.func @f(%a0: tensor<1x2x2x2xf32>, %a1: tensor<1x3x2x2xf32>, %a2: tensor<1x3x2x2xf32>) {
  // expected-error @+1 {{heads to divide the query's}}
  %y = "qopt.attention"(%a0, %a1, %a2) {scale = 1.0, operandSegmentSizes = array<i32: 1, 1, 0, 0, 1, 0, 0, 0>}
      : (tensor<1x2x2x2xf32>, tensor<1x3x2x2xf32>, tensor<1x3x2x2xf32>) -> tensor<1x2x2x2xf32>
  return
}

// -----

func.func @f(%a0: tensor<1x2x2x2xf32>, %a1: tensor<1x2x2x2xf32>, %a2: tensor<1x2x3x2xf32>) {
  // expected-error @+1 {{value has shape [1, 2, 3, 2], expected [1, 2, 2, 2]}}
  %y = "qopt.attention"(%a0, %a1, %a2) {scale = 1.0, operandSegmentSizes = array<i32: 1, 1, 0, 0, 1, 0, 0, 0>}
      : (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<1x2x3x2xf32>) -> tensor<1x2x2x2xf32>
  return
}

// -----

func.func @f(%a0: tensor<1x2x2x2xf32>, %a1: tensor<1x2x2x2xf32>, %a2: tensor<f32>, %a3: tensor<1x2x2x2xf32>) {
  // expected-error @+1 {{cannot take a scaled key of f32}}
  %y = "qopt.attention"(%a0, %a1, %a2, %a3) {scale = 1.0, operandSegmentSizes = array<i32: 1, 1, 1, 0, 1, 0, 0, 0>}
      : (tensor<1x2x2x2xf32>, tensor<1x2x2x2xf32>, tensor<f32>, tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xf32>
  return
}

// -----

func.func @f(%a0: tensor<1x2x2x2xf32>, %a1: tensor<1x2x2x2xi8>, %a2: tensor<2xf32>, %a3: tensor<1x2x2x2xf32>) {
  // expected-error @+1 {{key's scale and zero point as tensor<f32>}}
  %y = "qopt.attention"(%a0, %a1, %a2, %a3) {scale = 1.0, operandSegmentSizes = array<i32: 1, 1, 1, 0, 1, 0, 0, 0>}
      : (tensor<1x2x2x2xf32>, tensor<1x2x2x2xi8>, tensor<2xf32>, tensor<1x2x2x2xf32>) -> tensor<1x2x2x2xf32>
  return
}

// -----

func.func @f(%a0: tensor<4xf32>, %a1: tensor<1xi32>, %a2: tensor<1xf32>) {
  // expected-error @+1 {{needs 1-D indices in i64}}
  %y = "qopt.scatter"(%a0, %a1, %a2) {axis = 0}
      : (tensor<4xf32>, tensor<1xi32>, tensor<1xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a0: tensor<4xf32>, %a1: tensor<1xi64>, %a2: tensor<1xf16>) {
  // expected-error @+1 {{one format of whole bytes}}
  %y = "qopt.scatter"(%a0, %a1, %a2) {axis = 0}
      : (tensor<4xf32>, tensor<1xi64>, tensor<1xf16>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a0: tensor<4xf32>, %a1: tensor<1xi64>, %a2: tensor<2xf32>) {
  // expected-error @+1 {{slices has shape [2], expected [1]}}
  %y = "qopt.scatter"(%a0, %a1, %a2) {axis = 0}
      : (tensor<4xf32>, tensor<1xi64>, tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a0: tensor<4xbf16>) {
  // expected-error @+1 {{sums in i64, f32 or f64}}
  %y = "qopt.cumsum"(%a0) {axis = 0}
      : (tensor<4xbf16>) -> tensor<4xbf16>
  return
}

// -----

func.func @f(%a0: tensor<4xf32>) {
  // expected-error @+1 {{has an axis outside}}
  %y = "qopt.cumsum"(%a0) {axis = 1}
      : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a0: tensor<4xbf16>) {
  // expected-error @+1 {{sorts i64, f32 or f64, and gives i64}}
  %y = "qopt.argsort"(%a0) {axis = 0} : (tensor<4xbf16>) -> tensor<4xi64>
  return
}

// -----

func.func @f(%a0: tensor<4xf32>) {
  // expected-error @+1 {{result has shape [5], expected [4]}}
  %y = "qopt.argsort"(%a0) {axis = 0} : (tensor<4xf32>) -> tensor<5xi64>
  return
}

// -----

func.func @f(%a0: tensor<4xf32>, %a1: tensor<2xi64>, %a2: tensor<2xf32>) {
  // expected-error @+1 {{takes the sum, max or min in i64, f32 or f64}}
  %y = "qopt.scatter_reduce"(%a0, %a1, %a2) {axis = 0, kind = "absmax"}
      : (tensor<4xf32>, tensor<2xi64>, tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a0: tensor<3x8xf32>, %a1: tensor<4x5x8xf32>, %a2: tensor<2x2xi64>) {
  // expected-error @+1 {{input has shape [3, 8], expected [2, 8]}}
  %y = "qopt.experts"(%a0, %a1, %a2) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0, 1>}
      : (tensor<3x8xf32>, tensor<4x5x8xf32>, tensor<2x2xi64>) -> tensor<4x5xf32>
  return
}

// -----

func.func @f(%a0: tensor<3x8xf32>, %a1: tensor<4x64x8xf32>, %a2: tensor<3x2xi64>) {
  // expected-error @+1 {{can interleave only halves that are a multiple of 64 wide}}
  %y = "qopt.experts"(%a0, %a1, %a2) {interleave, operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0, 1>}
      : (tensor<3x8xf32>, tensor<4x64x8xf32>, tensor<3x2xi64>) -> tensor<6x64xf32>
  return
}
