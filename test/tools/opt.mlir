// Pass flags run in order, qopt's and MLIR's mixed, with one dash or two.
// RUN: qopt-opt %s -qopt-dce --canonicalize=max-iterations=2 | FileCheck %s
// RUN: qopt-opt --pass-pipeline='builtin.module(qopt-dce,func.func(canonicalize))' < %s | FileCheck %s
// RUN: qopt-opt %s --emit-bytecode -o %t.mlirbc
// RUN: qopt-opt %t.mlirbc --qopt-dce --canonicalize | FileCheck %s
// CHECK-LABEL: @f(
// CHECK-NEXT:    return

// RUN: qopt-opt %s --mlir-print-debuginfo --mlir-print-op-generic | FileCheck %s --check-prefix=GENERIC
// GENERIC: "func.return"{{.*}} loc(

// RUN: qopt-opt %s --qopt-dce --mlir-print-ir-after-all -o /dev/null 2>&1 | FileCheck %s --check-prefix=DUMP
// DUMP: IR Dump After qopt-dce

// RUN: qopt-opt %s --qopt-dce --mlir-timing -o /dev/null 2>&1 | FileCheck %s --check-prefix=TIMING
// TIMING: Total Execution Time
// TIMING: qopt-dce

// RUN: qopt-opt %s --report=%t.json -o /dev/null
// RUN: FileCheck %s --check-prefix=JSON < %t.json
// JSON: "rewrites"

// RUN: qopt-opt --help | FileCheck %s --check-prefix=HELP
// HELP: --split-input-file
// HELP: --qopt-optimize
func.func @f(%x: tensor<4xi32>) -> tensor<4xi32> {
  %unused = "qopt.cast"(%x) : (tensor<4xi32>) -> tensor<4xf32>
  %zero = arith.constant dense<0> : tensor<4xi32>
  %sum = arith.addi %x, %zero : tensor<4xi32>
  return %sum : tensor<4xi32>
}
