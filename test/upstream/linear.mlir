// Quantized upstream IR reaches the kernels that read codes.
// RUN: qopt-run %s --check --report | FileCheck %s
// CHECK: (matmul): i8.dot-i
!x = tensor<?x64x!quant.uniform<u8:f32, 0.02:128>>
!w = tensor<64x2x!quant.uniform<i8:f32:1, {0.5, 0.25}>>
func.func @main(%x: tensor<?x64xf32>, %w: !w, %bias: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %codes = quant.qcast %x : tensor<?x64xf32> to !x
  %a = quant.dcast %codes : !x to tensor<?x64xf32>
  %b = quant.dcast %w : !w to tensor<64x2xf32>
  %y = linalg.matmul ins(%a, %b : tensor<?x64xf32>, tensor<64x2xf32>)
      outs(%bias : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
