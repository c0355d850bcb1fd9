// One instruction rounds and converts, unless something comes between the two.
// RUN: qopt-compile %s --emit=asm --cpu=avx512 -o - | FileCheck %s
// RUN: qopt-compile %s --emit=asm --cpu=avx2 -o - | FileCheck %s

// CHECK-LABEL: symmetric_kernel{{[0-9]}}.rows:
// CHECK-NOT:   {{vrndscaleps|vroundps|vcvttps2dq}}
// CHECK:       vcvtps2dq
func.func @symmetric(%x: tensor<64xf32>, %s: tensor<1xf32>) -> tensor<64xi8> {
  %q = "qopt.quantize"(%x, %s) {quantizer = {block = array<i64: 0>, format = "i8"}}
      : (tensor<64xf32>, tensor<1xf32>) -> tensor<64xi8>
  return %q : tensor<64xi8>
}

// CHECK-LABEL: negative_sum_in_between_kernel{{[0-9]}}.rows:
// CHECK:       {{vrndscaleps|vroundps}}
// CHECK:       vcvttps2dq
func.func @negative_sum_in_between(%x: tensor<64xf32>, %y: tensor<64xf32>) -> tensor<64xi8> {
  %r = math.roundeven %x : tensor<64xf32>
  %sum = arith.addf %r, %y : tensor<64xf32>
  %q = "qopt.cast"(%sum) : (tensor<64xf32>) -> tensor<64xi8>
  return %q : tensor<64xi8>
}
