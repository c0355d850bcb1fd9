// RUN: qopt-opt %s --qopt-concat-linears --qopt-fold-constants --report=%t.json | FileCheck %s
// RUN: FileCheck %s --check-prefix=WHY < %t.json
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry
// RUN: qopt-opt %s --qopt-concat-linears --disable-rewrite=concat-linear | not grep qopt.slice

// WHY-DAG: "reason": "weight formats differ: e5m2 and e4m3"
// CHECK-LABEL: @those_that_agree(
// CHECK:         dense<{{\[\[}}5.000000e-01], [5.000000e-01], [2.000000e+00]]>
// CHECK:         %[[ALL:.+]] = "qopt.linear"
// CHECK-SAME:    block = array<i64: 3, 0>
// CHECK-SAME:    -> tensor<4x9xf32>
// CHECK-NEXT:    "qopt.slice"(%[[ALL]]) {axis = 1 : i64, start = 0
// CHECK-NEXT:    "qopt.slice"(%[[ALL]]) {axis = 1 : i64, start = 6
// CHECK:         format = "e5m2"
func.func @those_that_agree(%x: tensor<4x8xf32>)
    -> (tensor<4x6xf32>, tensor<4x4xf32>, tensor<4x3xf32>, tensor<4x8xf32>) {
  %wq = "qopt.splat"() {value = 1.5} : () -> tensor<6x8xf8E4M3FN>
  %sq = "qopt.splat"() {value = 0.5} : () -> tensor<1x1xf32>
  %q = "qopt.linear"(%x, %wq, %sq) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>, weight_quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x8xf32>, tensor<6x8xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x6xf32>
  %wk = "qopt.splat"() {value = 1.5} : () -> tensor<4x8xf8E5M2>
  %sk = "qopt.splat"() {value = 0.25} : () -> tensor<1x1xf32>
  %k = "qopt.linear"(%x, %wk, %sk) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>, weight_quantizer = {format = "e5m2", block = array<i64: 0, 0>}}
      : (tensor<4x8xf32>, tensor<4x8xf8E5M2>, tensor<1x1xf32>) -> tensor<4x4xf32>
  %wv = "qopt.splat"() {value = -3.0} : () -> tensor<3x8xf8E4M3FN>
  %sv = "qopt.splat"() {value = 2.0} : () -> tensor<1x1xf32>
  %v = "qopt.linear"(%x, %wv, %sv) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>, weight_quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x8xf32>, tensor<3x8xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x3xf32>
  return %q, %k, %v, %x : tensor<4x6xf32>, tensor<4x4xf32>, tensor<4x3xf32>, tensor<4x8xf32>
}

// WHY-DAG: "reason": "its weights are not a constant matrix"
// CHECK-LABEL: @negative_run_time_weights(
// CHECK-NOT:     qopt.slice
func.func @negative_run_time_weights(%x: tensor<4x8xf32>, %w: tensor<6x8xf32>)
    -> (tensor<4x6xf32>, tensor<4x6xf32>) {
  %wq = "qopt.splat"() {value = 1.5} : () -> tensor<6x8xf8E4M3FN>
  %sq = "qopt.splat"() {value = 0.5} : () -> tensor<1x1xf32>
  %q = "qopt.linear"(%x, %wq, %sq) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>, weight_quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x8xf32>, tensor<6x8xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x6xf32>
  %k = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<6x8xf32>) -> tensor<4x6xf32>
  return %q, %k : tensor<4x6xf32>, tensor<4x6xf32>
}

// CHECK-LABEL: @gate_and_up(
// CHECK:         -> tensor<4x192xf32>
// CHECK-NEXT:    -> tensor<12x64xf32>
// CHECK-NEXT:    start = 0
// CHECK:         start = 32
func.func @gate_and_up(%x: tensor<4x8xf32>) -> tensor<4x96xf32> {
  %wgate = "qopt.splat"() {value = 1.5} : () -> tensor<96x8xf8E4M3FN>
  %sgate = "qopt.splat"() {value = 0.5} : () -> tensor<1x1xf32>
  %gate = "qopt.linear"(%x, %wgate, %sgate) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>, weight_quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x8xf32>, tensor<96x8xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x96xf32>
  %wup = "qopt.splat"() {value = -3.0} : () -> tensor<96x8xf8E4M3FN>
  %sup = "qopt.splat"() {value = 0.25} : () -> tensor<1x1xf32>
  %up = "qopt.linear"(%x, %wup, %sup) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>, weight_quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x8xf32>, tensor<96x8xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x96xf32>
  %a = math.exp %gate : tensor<4x96xf32>
  %y = arith.mulf %a, %up : tensor<4x96xf32>
  return %y : tensor<4x96xf32>
}

// WHY-DAG: "reason": "the width 40 is not a multiple of 32"
// CHECK-LABEL: @negative_ragged_gate(
// CHECK:         -> tensor<4x80xf32>
// CHECK:         start = 40
func.func @negative_ragged_gate(%x: tensor<4x8xf32>) -> tensor<4x40xf32> {
  %wgate = "qopt.splat"() {value = 1.5} : () -> tensor<40x8xf8E4M3FN>
  %sgate = "qopt.splat"() {value = 0.5} : () -> tensor<1x1xf32>
  %gate = "qopt.linear"(%x, %wgate, %sgate) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>, weight_quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x8xf32>, tensor<40x8xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x40xf32>
  %wup = "qopt.splat"() {value = -3.0} : () -> tensor<40x8xf8E4M3FN>
  %sup = "qopt.splat"() {value = 0.25} : () -> tensor<1x1xf32>
  %up = "qopt.linear"(%x, %wup, %sup) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>, weight_quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<4x8xf32>, tensor<40x8xf8E4M3FN>, tensor<1x1xf32>) -> tensor<4x40xf32>
  %y = arith.mulf %gate, %up : tensor<4x40xf32>
  return %y : tensor<4x40xf32>
}
