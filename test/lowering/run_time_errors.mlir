// What only a call can know to be wrong fails that call, and names the op.

// RUN: not qopt-run %s --entry gather 2>&1 | FileCheck %s --check-prefix=GATHER
// RUN: not qopt-run %s --entry gather --reference 2>&1 | FileCheck %s --check-prefix=GATHER
func.func @gather(%table: tensor<4xf32>) -> tensor<3xf32> {
  %indices = arith.constant dense<[0, 4, 1]> : tensor<3xi64>
  // GATHER: run_time_errors.mlir:[[@LINE+1]]:{{.*}} index 4 is not in [0, 4)
  %y = "qopt.gather"(%table, %indices) {axis = 0} : (tensor<4xf32>, tensor<3xi64>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// RUN: qopt-run %s --entry slice --size n=16 --check
// RUN: not qopt-run %s --entry slice --size n=17 2>&1 | FileCheck %s --check-prefix=SLICE
func.func @slice(%x: tensor<?xf32, ["n"]>, %all: tensor<16xf32>) -> tensor<?xf32, ["n"]> {
  // SLICE: run_time_errors.mlir:[[@LINE+1]]:{{.*}} index 16 is not in [0, 16)
  %part = "qopt.slice"(%all) {axis = 0, start = 0} : (tensor<16xf32>) -> tensor<?xf32, ["n"]>
  %y = arith.addf %x, %part : tensor<?xf32, ["n"]>
  return %y : tensor<?xf32, ["n"]>
}

// With n = 2^21 the cube has 2^63 elements, a number that wraps around in 64 bits.
// RUN: qopt-run %s --entry cube --size n=8 --check
// RUN: not qopt-run %s --entry cube --size n=2097152 2>&1 | FileCheck %s --check-prefix=CUBE
// RUN: not qopt-run %s --entry cube --size n=2097152 --disable-rewrite=fuse 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CUBE
!cube = tensor<?x?x?xf32, ["n", "n", "n"]>
func.func @cube(%x: tensor<?x1x1xf32, ["n"]>) -> tensor<1x1x1xf32> {
  // CUBE: run_time_errors.mlir:{{.*}} cannot allocate a tensor of 9.22e+18 elements
  %cube = "qopt.broadcast"(%x) {block = array<i64: 1, 0, 0>} : (tensor<?x1x1xf32, ["n"]>) -> !cube
  %squares = arith.mulf %cube, %cube : !cube
  %y = "qopt.reduce"(%squares) {kind = "max", block = array<i64: 0, 0, 0>} : (!cube) -> tensor<1x1x1xf32>
  return %y : tensor<1x1x1xf32>
}
