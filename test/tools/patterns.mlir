// RUN: rm -rf %t && split-file %s %t && cd %t

// RUN: qopt-opt graph.mlir --patterns=double.pdll --report | FileCheck %s
// RUN: mlir-pdll -x mlir double.pdll -o double.pdl
// RUN: qopt-opt graph.mlir --patterns=double.pdl --qopt-optimize --report | FileCheck %s
// CHECK:      %[[SUM:.+]] = arith.addf %arg0, %arg0
// CHECK:      arith.mulf %[[SUM]]
// CHECK:      double-by-adding

// A check compares the rewritten graph with the one that was read.
// RUN: qopt-run graph.mlir --patterns=double.pdll --check
// RUN: not qopt-run graph.mlir --patterns=wrong.pdll --check 2>&1 | FileCheck %s --check-prefix=WRONG
// WRONG: check failed

// RUN: not qopt-opt graph.mlir --patterns=double.pdll --patterns=double.pdll 2>&1 | FileCheck %s --check-prefix=TWICE
// TWICE: a custom pass named 'double.pdll' has already been added
// RUN: not qopt-opt graph.mlir --patterns=absent.pdll 2>&1 | FileCheck %s --check-prefix=ABSENT
// ABSENT: absent.pdll: {{.*}}No such file
// RUN: not qopt-opt graph.mlir --patterns=broken.pdll 2>&1 | FileCheck %s --check-prefix=BROKEN
// BROKEN: broken.pdll:1:{{.*}}error
// RUN: not qopt-opt graph.mlir --patterns=graph.mlir 2>&1 | FileCheck %s --check-prefix=GRAPH
// GRAPH: 'func.func' op is not a pdl.pattern
// RUN: not qopt-opt graph.mlir --patterns=native.pdll 2>&1 | FileCheck %s --check-prefix=NATIVE
// NATIVE: calls 'IsLucky', but a file of patterns can have no native code
// RUN: not qopt-opt graph.mlir --patterns=endless.pdll 2>&1 | FileCheck %s --check-prefix=ENDLESS
// ENDLESS: is rewritten without end
// RUN: not qopt-opt graph.mlir --patterns=invalid.pdll 2>&1 | FileCheck %s --check-prefix=INVALID
// INVALID: custom pass 'invalid.pdll' left invalid IR

//--- graph.mlir
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = arith.constant dense<2.0> : tensor<4xf32>
  %three = arith.constant dense<3.0> : tensor<4xf32>
  %y = arith.mulf %x, %two : tensor<4xf32>
  %z = arith.mulf %y, %three : tensor<4xf32>
  return %z : tensor<4xf32>
}

//--- double.pdll
Pattern DoubleByAdding {
  let root = op<arith.mulf>(x: Value, op<qopt.splat> {value = attr<"2.0">}) -> (type: Type);
  replace root with op<arith.addf>(x, x) -> (type);
}

//--- wrong.pdll
Pattern => replace op<arith.mulf>(x: Value, _: Value) with x;

//--- broken.pdll
Pattern => replace;

//--- native.pdll
Constraint IsLucky(x: Value);
Pattern => replace op<arith.mulf>(x: [Value, IsLucky], _: Value) with x;

//--- endless.pdll
Pattern with recursion {
  replace op<arith.mulf>(x: Value, y: Value) -> (type: Type) with op<arith.mulf>(y, x) -> (type);
}

//--- invalid.pdll
Pattern {
  replace op<arith.mulf>(x: Value, y: Value) -> (type: Type) with op<arith.addi>(x, y) -> (type);
}
