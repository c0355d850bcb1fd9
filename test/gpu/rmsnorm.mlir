// RMSNorm + MXFP8 is one kernel. It copies its input to shared memory 16 bytes at a time, reads
// only the gain after that, and uses no instruction that approximates or flushes.
// RUN: qopt-compile %s --gpu=sm_90 --emit=ptx -o %t.ptx --report | FileCheck %s --check-prefix=REPORT
// RUN: FileCheck %s < %t.ptx --implicit-check-not=.entry --implicit-check-not=ld.global \
// RUN:   --implicit-check-not=.approx --implicit-check-not=.ftz --implicit-check-not=.local
// REPORT:      Kernels: 1
// REPORT-NEXT: generated row program, 5 sweeps, 1024 threads a block, sm_90
// CHECK:         .target sm_90
// CHECK:         .entry qopt_kernel0
// CHECK:         cp.async.cg.shared.global {{.*}}, 16;
// CHECK:         ld.global.nc.v4.b32
// CHECK-COUNT-4: cvt.rn.satfinite.e4m3x2.f32

// RUN: %standin qopt-run %s --gpu=sm_90 --check
// RUN: %standin qopt-run %s --gpu=native --check

// The tests would notice a missing barrier, and a wrong shuffle.
// RUN: %standin STANDIN_SABOTAGE=barrier not qopt-run %s --gpu=sm_90 --check 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BARRIER
// RUN: %standin STANDIN_SABOTAGE=shuffle not qopt-run %s --gpu=sm_90 --check \
// RUN:   | FileCheck %s --check-prefix=SHUFFLE
// BARRIER: cannot launch a kernel: {{.*}}shared memory
// SHUFFLE: MISMATCH

// A library holds the PTX, and needs neither LLVM nor, until it is called, the driver.
// RUN: qopt-compile %s --gpu=sm_90 -o %t.so
// RUN: llvm-readelf --needed-libs %t.so | FileCheck %s --check-prefix=NEEDS
// RUN: llvm-readelf --needed-libs %runtime | not grep -i -e llvm -e cuda
// RUN: %standin qopt-run %t.so > %t.library
// RUN: %standin qopt-run %s --gpu=sm_90 | diff - %t.library
// NEEDS:      NeededLibraries [
// NEEDS-NEXT:   libqopt_runtime.so.1
// NEEDS-NEXT: ]

!wide = tensor<3x8192xf32>
!row = tensor<3x1xf32>
!narrow = tensor<3x8192xbf16>
!codes = tensor<3x8192xf8E4M3FN>
!scales = tensor<3x256xf8E8M0FNU>
func.func @main(%x: !narrow, %gain: tensor<1x8192xbf16>) -> (!codes, !scales) {
  %wide = "qopt.cast"(%x) : (!narrow) -> !wide
  %squares = arith.mulf %wide, %wide : !wide
  %sum = "qopt.reduce"(%squares) {kind = "sum", block = array<i64: 1, 0>} : (!wide) -> !row
  %factor = math.rsqrt %sum : !row
  %factors = "qopt.broadcast"(%factor) {block = array<i64: 1, 0>} : (!row) -> !wide
  %normal = arith.mulf %wide, %factors : !wide
  %rounded = "qopt.cast"(%normal) : (!wide) -> !narrow
  %gains = "qopt.broadcast"(%gain) {block = array<i64: 0, 1>} : (tensor<1x8192xbf16>) -> !narrow
  %scaled = arith.mulf %rounded, %gains : !narrow
  %y = "qopt.cast"(%scaled) : (!narrow) -> !wide
  %scales = "qopt.scale"(%y) {quantizer = {format = "e4m3", block = array<i64: 1, 32>,
                                           scale_format = "e8m0", rule = "mx_rceil"}}
      : (!wide) -> !scales
  %codes = "qopt.quantize"(%y, %scales) {quantizer = {format = "e4m3", block = array<i64: 1, 32>,
                                                      scale_format = "e8m0"}}
      : (!wide, !scales) -> !codes
  return %codes, %scales : !codes, !scales
}
