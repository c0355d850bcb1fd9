// One bf16 result is two bytes. Seeing a constant mask of one lane, LLVM would store four.
// RUN: qopt-compile %s --emit=asm --cpu=avx512 -o - | FileCheck %s

// CHECK-LABEL: main_kernel0.rows:
// CHECK:       {{vpmovdw|vmovdqu16}} {{.*}}({{.*}}) {%k{{[1-7]}}}
func.func @main(%x: tensor<32xbf16>) -> tensor<1xbf16> {
  %least = "qopt.reduce"(%x) {kind = "min", block = array<i64: 0>}
      : (tensor<32xbf16>) -> tensor<1xbf16>
  return %least : tensor<1xbf16>
}
