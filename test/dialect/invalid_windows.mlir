// RUN: qopt-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<1x9x4xf32>) {
  // expected-error @+1 {{must describe the 1 or 2 axes}}
  %y = "qopt.pool"(%x) {kind = "max", size = array<i64: 2, 2>, stride = array<i64: 1>,
      dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (tensor<1x9x4xf32>) -> tensor<1x8x4xf32>
  return
}

// -----

func.func @f(%x: tensor<1x9x4xf32>) {
  // expected-error @+1 {{needs a size, stride and dilation from 1}}
  %y = "qopt.pool"(%x) {kind = "max", size = array<i64: 2>, stride = array<i64: 0>,
      dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (tensor<1x9x4xf32>) -> tensor<1x8x4xf32>
  return
}

// -----

func.func @f(%x: tensor<1x9x4xf32>) {
  // expected-error @+1 {{larger than its padded input}}
  %y = "qopt.pool"(%x) {kind = "max", size = array<i64: 10>, stride = array<i64: 1>,
      dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (tensor<1x9x4xf32>) -> tensor<1x8x4xf32>
  return
}

// -----

func.func @f(%x: tensor<1x9x4xf32>) {
  // expected-error @+1 {{takes the max of}}
  %y = "qopt.pool"(%x) {kind = "min", size = array<i64: 2>, stride = array<i64: 1>,
      dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (tensor<1x9x4xf32>) -> tensor<1x8x4xf32>
  return
}

// -----

func.func @f(%x: tensor<1x9x4xf32>) {
  // expected-error @+1 {{gives f32}}
  %y = "qopt.pool"(%x) {kind = "max", size = array<i64: 2>, stride = array<i64: 1>,
      dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (tensor<1x9x4xf32>) -> tensor<1x8x4xf16>
  return
}

// -----

func.func @f(%x: tensor<1x9x4xf32>) {
  // expected-error @+1 {{result has shape}}
  %y = "qopt.pool"(%x) {kind = "max", size = array<i64: 2>, stride = array<i64: 1>,
      dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>}
      : (tensor<1x9x4xf32>) -> tensor<1x9x4xf32>
  return
}

// -----

func.func @f(%x: tensor<1x9x4xf32>, %w: tensor<6x2x1xf32>) {
  // expected-error @+1 {{which its groups divide}}
  %y = "qopt.conv"(%x, %w) {groups = 3, size = array<i64: 2>, stride = array<i64: 1>,
      dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<1x9x4xf32>, tensor<6x2x1xf32>) -> tensor<1x8x6xf32>
  return
}

// -----

func.func @f(%x: tensor<1x9x4xf32>, %w: tensor<6x2x4xf32>) {
  // expected-error @+1 {{weight has shape}}
  %y = "qopt.conv"(%x, %w) {groups = 2, size = array<i64: 2>, stride = array<i64: 1>,
      dilation = array<i64: 1>, pad_before = array<i64: 0>, pad_after = array<i64: 0>,
      operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<1x9x4xf32>, tensor<6x2x4xf32>) -> tensor<1x8x6xf32>
  return
}
