// What fusion does differently for a GPU.
// RUN: qopt-opt %s --gpu=sm_90 --qopt-fuse | FileCheck %s
// RUN: qopt-opt %s --gpu=sm_90 --qopt-fuse | qopt-opt --gpu=sm_90 --qopt-generate-kernels \
// RUN:   | qopt-opt | FileCheck %s --check-prefix=LOWERED
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s > %t.entries
// RUN: %standin xargs -n1 qopt-run %s --gpu=sm_90 --check --entry < %t.entries
// LOWERED: module attributes {qopt.gpu = 90 : i64}
// LOWERED: llvm.func ptx_kernelcc @qopt_kernel0

!x = tensor<64x1024xf32>

// Blocks along the rows and along the columns come from one read.
// CHECK-LABEL: @both_directions(
// CHECK-NEXT:    :2 = call
// CHECK-NEXT:    return
func.func @both_directions(%x: !x) -> (!x, !x) {
  %a = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>} : (!x) -> tensor<64x32xf32>
  %as = "qopt.broadcast"(%a) {block = array<i64: 1, 32>} : (tensor<64x32xf32>) -> !x
  %rowwise = arith.divf %x, %as : !x
  %b = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 32, 1>} : (!x) -> tensor<2x1024xf32>
  %bs = "qopt.broadcast"(%b) {block = array<i64: 32, 1>} : (tensor<2x1024xf32>) -> !x
  %columnwise = arith.divf %x, %bs : !x
  return %rowwise, %columnwise : !x, !x
}

// Whole rows and whole columns together would leave one block of threads all the work.
// CHECK-LABEL: @negative_whole_rows_and_columns(
// CHECK-COUNT-2: = call
// CHECK-NEXT:    return
func.func @negative_whole_rows_and_columns(%x: !x) -> (!x, !x) {
  %a = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 0>} : (!x) -> tensor<64x1xf32>
  %as = "qopt.broadcast"(%a) {block = array<i64: 1, 0>} : (tensor<64x1xf32>) -> !x
  %rowwise = arith.divf %x, %as : !x
  %b = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 0, 1>} : (!x) -> tensor<1x1024xf32>
  %bs = "qopt.broadcast"(%b) {block = array<i64: 0, 1>} : (tensor<1x1024xf32>) -> !x
  %columnwise = arith.divf %x, %bs : !x
  return %rowwise, %columnwise : !x, !x
}

// Scales are written straight to their swizzled places.
// CHECK-LABEL: @swizzled_scales(
// CHECK-NEXT:    :2 = call
// CHECK-NEXT:    "qopt.transpose"{{.*}}placed
// CHECK-NOT:     call
// CHECK:         return
func.func @swizzled_scales(%x: !x) -> (!x, tensor<2x8x8x4x4xf32>) {
  %a = "qopt.reduce"(%x) {kind = "absmax", block = array<i64: 1, 32>} : (!x) -> tensor<64x32xf32>
  %as = "qopt.broadcast"(%a) {block = array<i64: 1, 32>} : (tensor<64x32xf32>) -> !x
  %y = arith.divf %x, %as : !x
  %tiles = "qopt.reshape"(%a) : (tensor<64x32xf32>) -> tensor<2x4x8x8x4xf32>
  %swizzled = "qopt.transpose"(%tiles) {permutation = array<i64: 0, 3, 2, 1, 4>}
      : (tensor<2x4x8x8x4xf32>) -> tensor<2x8x8x4x4xf32>
  return %y, %swizzled : !x, tensor<2x8x8x4x4xf32>
}

// A whole matrix is transposed as it is read, since scattered stores would be slower.
// CHECK-LABEL: @negative_transposed_elements(
// CHECK-NEXT:    = call
// CHECK-NEXT:    return
func.func @negative_transposed_elements(%x: !x) -> tensor<1024x64xf32> {
  %y = math.absf %x : !x
  %turned = "qopt.transpose"(%y) {permutation = array<i64: 1, 0>} : (!x) -> tensor<1024x64xf32>
  return %turned : tensor<1024x64xf32>
}

// Several blocks of threads share each long row.
// CHECK-LABEL: @long_rows(
// CHECK-NEXT:    = call {{.*}} -> tensor<2x5x1xf32>
// CHECK-NEXT:    = call {{.*}} -> tensor<2x1x1xf32>
func.func @long_rows(%x: tensor<2x40000xf32>) -> tensor<2x1xf32> {
  %sum = "qopt.reduce"(%x) {kind = "sum", block = array<i64: 1, 0>}
      : (tensor<2x40000xf32>) -> tensor<2x1xf32>
  return %sum : tensor<2x1xf32>
}

// CHECK-LABEL: @negative_short_rows(
// CHECK-NEXT:    = call {{.*}} -> tensor<2x1xf32>
// CHECK-NEXT:    return
func.func @negative_short_rows(%x: tensor<2x30000xf32>) -> tensor<2x1xf32> {
  %sum = "qopt.reduce"(%x) {kind = "sum", block = array<i64: 1, 0>}
      : (tensor<2x30000xf32>) -> tensor<2x1xf32>
  return %sum : tensor<2x1xf32>
}

// The last tile is short, and its teams of several warps run out of totals before their last round.
// CHECK-LABEL: @short_last_tile(
// CHECK-NEXT:    :3 = call
func.func @short_last_tile(%x: tensor<1100x77xf32>)
    -> (tensor<1x77xf32>, tensor<1x1xf32>, tensor<1x1xf32>) {
  %columns = "qopt.reduce"(%x) {kind = "sum", block = array<i64: 0, 1>}
      : (tensor<1100x77xf32>) -> tensor<1x77xf32>
  %all = "qopt.reduce"(%x) {kind = "sum", block = array<i64: 0, 0>}
      : (tensor<1100x77xf32>) -> tensor<1x1xf32>
  %turned = "qopt.transpose"(%x) {permutation = array<i64: 1, 0>}
      : (tensor<1100x77xf32>) -> tensor<77x1100xf32>
  %most = "qopt.reduce"(%turned) {kind = "max", block = array<i64: 0, 0>}
      : (tensor<77x1100xf32>) -> tensor<1x1xf32>
  return %columns, %all, %most : tensor<1x77xf32>, tensor<1x1xf32>, tensor<1x1xf32>
}

// These totals do not fit in shared memory, so the block keeps them in the workspace.
// CHECK-LABEL: @large_totals(
// CHECK-NEXT:    = call
// CHECK-NEXT:    return
func.func @large_totals(%x: tensor<2x32768xf64>) -> tensor<2x1xf64> {
  %pairs = "qopt.reduce"(%x) {kind = "max", block = array<i64: 1, 2>}
      : (tensor<2x32768xf64>) -> tensor<2x16384xf64>
  %least = "qopt.reduce"(%pairs) {kind = "min", block = array<i64: 1, 0>}
      : (tensor<2x16384xf64>) -> tensor<2x1xf64>
  return %least : tensor<2x1xf64>
}
