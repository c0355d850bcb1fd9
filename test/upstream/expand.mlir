// RUN: qopt-opt %s --qopt-expand --allow-unregistered-dialect --split-input-file --verify-diagnostics \
// RUN:   | mlir-opt --allow-unregistered-dialect --split-input-file | FileCheck %s

// Signatures become plain, but an op of another dialect keeps its types.
// CHECK-LABEL: @unknown_op(%arg0: tensor<?xf32>) -> tensor<?xi8>
// CHECK:         linalg.generic
// CHECK:         %[[CODES:.+]] = tensor.bitcast
// CHECK:         "my.shuffle"(%[[CODES]]) : (tensor<?xui8, ["n"]>) -> tensor<?xui8, ["n"]>
// CHECK:         tensor.bitcast {{.*}} to tensor<?xi8>
func.func @unknown_op(%x: tensor<?xf32, ["n"]>) -> tensor<?xui8, ["n"]> {
  %codes = "qopt.cast"(%x) : (tensor<?xf32, ["n"]>) -> tensor<?xui8, ["n"]>
  %y = "my.shuffle"(%codes) : (tensor<?xui8, ["n"]>) -> tensor<?xui8, ["n"]>
  return %y : tensor<?xui8, ["n"]>
}

// -----

func.func @size_from_the_caller() -> tensor<?xi64, ["n"]> attributes {qopt.sizes = ["n"]} {
  // expected-error @+1 {{no argument's shape gives the size 'n'}}
  %y = "qopt.iota"() {axis = 0} : () -> tensor<?xi64, ["n"]>
  return %y : tensor<?xi64, ["n"]>
}

// -----

func.func @nested() -> tensor<4xi64> {
  %y = scf.execute_region -> tensor<4xi64> {
    // expected-error @+1 {{can be expanded only at the top level}}
    %steps = "qopt.iota"() {axis = 0} : () -> tensor<4xi64>
    scf.yield %steps : tensor<4xi64>
  }
  return %y : tensor<4xi64>
}
