// RUN: qopt-opt %s --qopt-lower --allow-unregistered-dialect --split-input-file --verify-diagnostics

func.func @unknown_op(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{is not one that qopt can compile}}
  %y = "other.op"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @missing_weights(%x: tensor<64xf32>) -> tensor<64xf32> {
  // expected-error @+1 {{needs a resource of 256 bytes, but the file does not define it}}
  %w = arith.constant dense_resource<absent> : tensor<64xf32>
  %y = arith.addf %x, %w : tensor<64xf32>
  return %y : tensor<64xf32>
}

// -----

// expected-error @+1 {{has no public function to compile}}
module {}
