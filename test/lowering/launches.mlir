// RUN: qopt-opt %s --cpu=avx2 --qopt-fuse --qopt-schedule --qopt-plan-launches -o %t.mlir
// RUN: qopt-opt %t.mlir | FileCheck %s
// RUN: mlir-opt --irdl-file=%irdl %t.mlir -o /dev/null

// Planning again changes nothing, and the stages give the same code through text as in one run.
// RUN: qopt-opt %t.mlir --cpu=avx2 --qopt-schedule --qopt-plan-launches | FileCheck %s
// RUN: qopt-opt %t.mlir --cpu=avx2 --qopt-emit-kernels | qopt-opt | grep -v mlir.global > %t.apart
// RUN: qopt-opt %s --cpu=avx2 --qopt-fuse --qopt-generate-kernels | qopt-opt | grep -v mlir.global | diff - %t.apart

// RUN: qopt-compile %s --cpu=avx2 --emit=llvm -o /dev/null --report=%t.json
// RUN: FileCheck %s --check-prefix=REPORT < %t.json

// RUN: sed 's/"slot 1"/"slot 9"/' %t.mlir | not qopt-opt --cpu=avx2 --qopt-emit-kernels 2>&1 | FileCheck %s --check-prefix=BAD
// RUN: sed 's/"packed 0"/"weight 0"/' %t.mlir | not qopt-opt --cpu=avx2 --qopt-emit-kernels 2>&1 | FileCheck %s --check-prefix=BAD
// RUN: sed 's/"buffer 0"/"buffer"/' %t.mlir | not qopt-opt --cpu=avx2 --qopt-emit-kernels 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: does not fit its ops; run qopt-plan-launches again
// RUN: grep -v qopt.launch %t.mlir | not qopt-opt --cpu=avx2 --qopt-emit-kernels 2>&1 | FileCheck %s --check-prefix=NONE
// NONE: has no qopt.launch before it
// RUN: sed 's/qopt.slots = \[128/qopt.slots = ["m"/' %t.mlir | not qopt-opt --cpu=avx2 --qopt-emit-kernels 2>&1 | FileCheck %s --check-prefix=SLOT
// SLOT: has no valid size for slot 0
// RUN: not qopt-opt %s --qopt-fuse --qopt-schedule --qopt-emit-kernels 2>&1 | FileCheck %s --check-prefix=SKIPPED
// SKIPPED: must go through qopt-plan-launches first

// The third temporary takes the first one's slot.
// CHECK-LABEL: func.func @slots
// CHECK-SAME: qopt.slots = [128, 128]
// CHECK-NEXT: "qopt.launch"{{.*}} reads = ["buffer 0"], tasks = 4 : i64, writes = ["slot 0"]
// CHECK-NEXT: "qopt.cumsum"
// CHECK-NEXT: "qopt.launch"{{.*}} reads = ["slot 0"], tasks = 4 : i64, writes = ["slot 1"]
// CHECK-NEXT: "qopt.cumsum"
// CHECK-NEXT: "qopt.launch"{{.*}} reads = ["slot 1"], tasks = 4 : i64, writes = ["slot 0"]
// CHECK-NEXT: "qopt.cumsum"
// CHECK-NEXT: "qopt.launch"{{.*}} reads = ["slot 0"], tasks = 4 : i64, writes = ["buffer 1"]
// REPORT: "entry": "slots",
// REPORT-NEXT: "tasks": 4
func.func @slots(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %a = "qopt.cumsum"(%x) {axis = 1} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %b = "qopt.cumsum"(%a) {axis = 1} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %c = "qopt.cumsum"(%b) {axis = 1} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %d = "qopt.cumsum"(%c) {axis = 1} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return %d : tensor<4x8xf32>
}

// A linear and its epilogue are one launch, and the product is never in memory.
// CHECK-LABEL: func.func @epilogue
// CHECK: "qopt.launch"{{.*}} kind = "matmul"{{.*}} ops = ["qopt.linear", "arith.addf"],
// CHECK-SAME: reads = ["buffer 0", "packed 0", "none", "weight 1"], tasks = 1 : i64, writes = ["none", "buffer 1"]
// CHECK-NOT: "qopt.launch"
// CHECK: return
func.func @epilogue(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %bias = arith.constant dense<[[5.0, 6.0]]> : tensor<1x2xf32>
  %p = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>} : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %y = arith.addf %p, %bias : tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}

// An argument that is still being read is updated by a copy at the end.
// CHECK-LABEL: func.func @update
// CHECK: = "qopt.cumsum"
// CHECK-NEXT: "qopt.launch"() {impl = "memcpy"{{.*}} reads = ["slot 0"], result = 0 : i64, tasks = 1 : i64, writes = ["buffer 0"]
func.func @update(%x: tensor<8xf32>) -> (tensor<8xf32> {qopt.updates = 0}) {
  %y = "qopt.cumsum"(%x) {axis = 0} : (tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func.func @dynamic
// CHECK-NEXT: "qopt.launch"{{.*}} tasks = "n",
// REPORT: "entry": "dynamic",
// REPORT-NEXT: "tasks": null
func.func @dynamic(%x: tensor<?x8xf32, ["n"]>) -> tensor<?x8xf32, ["n"]> {
  %y = "qopt.cumsum"(%x) {axis = 1} : (tensor<?x8xf32, ["n"]>) -> tensor<?x8xf32, ["n"]>
  return %y : tensor<?x8xf32, ["n"]>
}
