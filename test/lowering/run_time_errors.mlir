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
