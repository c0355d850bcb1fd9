// A bad part does not stop the others, and its line is counted in the whole file.
// RUN: not qopt-opt %s --split-input-file 2>&1 | FileCheck %s
// RUN: rm -f %t && not qopt-opt %s --split-input-file -o %t && not test -e %t

// CHECK: @first
func.func private @first()

// -----

// CHECK: split.mlir:[[@LINE+1]]:26: error:
func.func private @second[]

// -----

// CHECK: {{^}}// -----
// CHECK: @first
func.func private @first()
