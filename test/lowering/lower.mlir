// RUN: qopt-opt %s --qopt-lower | FileCheck %s --implicit-check-not=arith. --implicit-check-not=scf.
// RUN: qopt-compile %s --emit=asm --cpu=avx512 -o - | FileCheck %s --check-prefix=AVX512
// RUN: qopt-compile %s --emit=asm --cpu=avx2 -o - | FileCheck %s --check-prefix=AVX2 --implicit-check-not=zmm
// RUN: qopt-compile %s --emit=asm --cpu=portable -o - | FileCheck %s --check-prefix=PORTABLE --implicit-check-not=ymm
// RUN: qopt-opt %s | mlir-opt --irdl-file=%irdl | FileCheck %s --check-prefix=STOCK

// CHECK: llvm.func internal @main_kernel0.rows(
// CHECK: vector<32xf32>
// AVX512: vmulps {{.*}}%zmm
// AVX2: vmulps {{.*}}%ymm
// PORTABLE: mulps {{.*}}%xmm
// STOCK: "qopt.cast"
func.func @main(%x: tensor<?x100xbf16, ["m"]>) -> tensor<?x100xf8E4M3FN, ["m"]> {
  %square = arith.mulf %x, %x : tensor<?x100xbf16, ["m"]>
  %codes = "qopt.cast"(%square)
      : (tensor<?x100xbf16, ["m"]>) -> tensor<?x100xf8E4M3FN, ["m"]>
  return %codes : tensor<?x100xf8E4M3FN, ["m"]>
}
