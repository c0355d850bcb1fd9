// RUN: qopt-opt %s --cpu=avx2 --qopt-fuse --qopt-schedule -o %t.mlir
// RUN: qopt-opt %t.mlir | FileCheck %s
// RUN: qopt-opt %s --gpu=sm_90 --qopt-fuse --qopt-schedule | qopt-opt | FileCheck %s --check-prefix=GPU

// Later stages take the schedule from the IR.
// RUN: sed 's/tile_rows = 16 /tile_rows = 4 /' %t.mlir | qopt-opt --cpu=avx2 --qopt-plan-launches \
// RUN:   | FileCheck %s --check-prefix=EDITED
// EDITED: name = "center_kernel0"{{.*}} tasks = 16 :

// RUN: sed 's/tile_rows = 16 /tile_rows = 0 /' %t.mlir | not qopt-opt --cpu=avx2 --qopt-plan-launches 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BAD -DPART="rows and tiles"
// RUN: sed 's/qopt.home = 1 /qopt.home = 7 /' %t.mlir | not qopt-opt --cpu=avx2 --qopt-plan-launches 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BAD -DPART=homes
// RUN: sed 's/reduces = array/stores = array/' %t.mlir | not qopt-opt --cpu=avx2 --qopt-plan-launches 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BAD -DPART=sweeps
// RUN: sed 's/in_step = array<i64: 0>/in_step = array<i64: 5>/' %t.mlir \
// RUN:   | not qopt-opt --cpu=avx2 --qopt-plan-launches 2>&1 | FileCheck %s --check-prefix=BAD -DPART=arguments
// BAD: has a schedule whose [[PART]] do not fit it

// RUN: not qopt-opt %t.mlir --cpu=avx512 --qopt-plan-launches 2>&1 | FileCheck %s --check-prefix=OTHER
// OTHER: was scheduled for avx2, but the target is avx512
// RUN: not qopt-opt %s --qopt-fuse --qopt-plan-launches 2>&1 | FileCheck %s --check-prefix=SKIPPED
// SKIPPED: must go through qopt-schedule first

// CHECK: module attributes {qopt.target = "avx2"}
// GPU: module attributes {qopt.target = "sm_90"}

// The sums are stored by one sweep, and read by the next. 16 rows of 256 fill a CPU's tile.
// CHECK-LABEL: func.func private @center_kernel0
// CHECK-SAME: rows = 64 : i64, sweeps = [{phase = 0 : i64, reduces = array<i64: 1>},
// CHECK-SAME: {line = 256 : i64, phase = 1 : i64, stores = array<i64: 0>}], tile_rows = 16 : i64}
// CHECK-NEXT: "qopt.reduce"{{.*}} qopt.home = 1 :
// CHECK-NOT: qopt.home
// CHECK: arith.subf {{.*}} {qopt.home = 0 :
// On a GPU, each launch chooses the tile.
// GPU-LABEL: func.func private @center_kernel0
// GPU-SAME: stores = array<i64: 0>}]}}
func.func @center(%x: tensor<64x256xf32>) -> tensor<64x256xf32> {
  %sum = "qopt.reduce"(%x) {kind = "sum", block = array<i64: 1, 0>} : (tensor<64x256xf32>) -> tensor<64x1xf32>
  %each = "qopt.broadcast"(%sum) {block = array<i64: 1, 0>} : (tensor<64x1xf32>) -> tensor<64x256xf32>
  %y = arith.subf %x, %each : tensor<64x256xf32>
  return %y : tensor<64x256xf32>
}

// Only a GPU cuts a row of column blocks into strips.
// CHECK-LABEL: func.func private @columns_kernel
// CHECK-NOT: strips
// GPU-LABEL: func.func private @columns_kernel
// GPU-SAME: strips = 8 : i64,
// GPU-SAME: widths = array<i64: 2048, 2048, 2048, 2048>
func.func @columns(%x: tensor<256x2048xf32>) -> tensor<256x2048xf32> {
  %amax = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 32, 1>} : (tensor<256x2048xf32>) -> tensor<8x2048xf32>
  %each = "qopt.broadcast"(%amax) {block = array<i64: 32, 1>} : (tensor<8x2048xf32>) -> tensor<256x2048xf32>
  %y = arith.divf %x, %each : tensor<256x2048xf32>
  return %y : tensor<256x2048xf32>
}
