// RUN: qopt-opt %s --qopt-pick-rows --report=%t.json | FileCheck %s
// RUN: FileCheck %s --check-prefix=WHY < %t.json
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry
// RUN: qopt-opt %s --qopt-pick-rows --disable-rewrite=pick-rows-first | FileCheck %s --check-prefix=OFF

// The rows lie on the second axis of the residual, and flat on the first of the linear.
// CHECK-LABEL: @last_token(
// CHECK:         "qopt.slice"{{.*}}start = "s-1"{{.*}} -> tensor<2x1x8xf32>
// CHECK:         "qopt.linear"{{.*}} -> tensor<2x8xf32>
// CHECK:         arith.addf {{.*}} : tensor<2x1x8xf32>
// CHECK-NEXT:    return
// OFF-LABEL:   @last_token(
// OFF:           "qopt.linear"{{.*}} -> tensor<?x8xf32, ["2*s"]>
func.func @last_token(%x: tensor<2x?x8xf32, ["s"]>, %w: tensor<8x8xf32>) -> tensor<2x1x8xf32> {
  %rows = "qopt.reshape"(%x) : (tensor<2x?x8xf32, ["s"]>) -> tensor<?x8xf32, ["2*s"]>
  %y = "qopt.linear"(%rows, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<?x8xf32, ["2*s"]>, tensor<8x8xf32>) -> tensor<?x8xf32, ["2*s"]>
  %back = "qopt.reshape"(%y) : (tensor<?x8xf32, ["2*s"]>) -> tensor<2x?x8xf32, ["s"]>
  %sum = arith.addf %x, %back : tensor<2x?x8xf32, ["s"]>
  %last = "qopt.slice"(%sum) {axis = 1, start = "s-1"} : (tensor<2x?x8xf32, ["s"]>) -> tensor<2x1x8xf32>
  return %last : tensor<2x1x8xf32>
}

// CHECK-LABEL: @routed_tokens(
// CHECK:         "qopt.argsort"{{.*}} -> tensor<?x2xi64, ["k"]>
// CHECK:         "qopt.experts"{{.*}} -> tensor<?x5xf32, ["2*k"]>
// CHECK:         "qopt.reduce"{{.*}} -> tensor<?x5xf32, ["k"]>
// CHECK-NEXT:    return
func.func @routed_tokens(%x: tensor<?x4xf32, ["s"]>, %w: tensor<4x5x4xf32>, %scores: tensor<?x3xf32, ["k"]>)
    -> tensor<?x5xf32, ["k"]> attributes {qopt.requires = [{size = "s-k"}]} {
  %choices = "qopt.argsort"(%x) {axis = 1} : (tensor<?x4xf32, ["s"]>) -> tensor<?x2xi64, ["s"]>
  %y = "qopt.experts"(%x, %w, %choices) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0, 1>}
      : (tensor<?x4xf32, ["s"]>, tensor<4x5x4xf32>, tensor<?x2xi64, ["s"]>) -> tensor<?x5xf32, ["2*s"]>
  %sum = "qopt.reduce"(%y) {kind = "sum", block = array<i64: 2, 1>} : (tensor<?x5xf32, ["2*s"]>) -> tensor<?x5xf32, ["s"]>
  %kept = "qopt.argsort"(%scores) {axis = 1} : (tensor<?x3xf32, ["k"]>) -> tensor<?x1xi64, ["k"]>
  %indices = "qopt.broadcast"(%kept) {block = array<i64: 1, 0>} : (tensor<?x1xi64, ["k"]>) -> tensor<?x5xi64, ["k"]>
  %some = "qopt.gather"(%sum, %indices) {axis = 0} : (tensor<?x5xf32, ["s"]>, tensor<?x5xi64, ["k"]>) -> tensor<?x5xf32, ["k"]>
  return %some : tensor<?x5xf32, ["k"]>
}

// The scale depends on every row, so the first linear keeps them all.
// CHECK-LABEL: @one_scale_for_the_tensor(
// CHECK:         "qopt.linear"{{.*}} -> tensor<6x8xf32>
// CHECK:         "qopt.scale"{{.*}} (tensor<6x8xf32>)
// CHECK:         "qopt.quantize"{{.*}} -> tensor<2x8xi8>
// CHECK:         "qopt.linear"{{.*}} -> tensor<2x8xf32>
func.func @one_scale_for_the_tensor(%x: tensor<6x8xf32>, %w: tensor<8x8xi8>) -> tensor<2x8xf32> {
  %h = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<6x8xf32>, tensor<8x8xi8>) -> tensor<6x8xf32>
  %scale = "qopt.scale"(%h) {quantizer = {format = "i8", block = array<i64: 0, 0>, rule = "amax", divisor = 127.0}}
      : (tensor<6x8xf32>) -> tensor<1x1xf32>
  %codes = "qopt.quantize"(%h, %scale) {quantizer = {format = "i8", block = array<i64: 0, 0>}}
      : (tensor<6x8xf32>, tensor<1x1xf32>) -> tensor<6x8xi8>
  %y = "qopt.linear"(%codes, %scale, %w) {operandSegmentSizes = array<i32: 1, 1, 0, 1, 0, 0>, input_quantizer = {format = "i8", block = array<i64: 0, 0>}}
      : (tensor<6x8xi8>, tensor<1x1xf32>, tensor<8x8xi8>) -> tensor<6x8xf32>
  %some = "qopt.slice"(%y) {axis = 0, start = 1, step = 3} : (tensor<6x8xf32>) -> tensor<2x8xf32>
  return %some : tensor<2x8xf32>
}

// CHECK-LABEL: @negative_all_rows_are_used(
// CHECK-NEXT:    "qopt.linear"{{.*}} -> tensor<6x8xf32>
// CHECK-NEXT:    "qopt.slice"
// CHECK-NEXT:    return
func.func @negative_all_rows_are_used(%x: tensor<6x8xf32>, %w: tensor<8x8xf32>) -> (tensor<1x8xf32>, tensor<6x8xf32>) {
  %y = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>} : (tensor<6x8xf32>, tensor<8x8xf32>) -> tensor<6x8xf32>
  %first = "qopt.slice"(%y) {axis = 0, start = 0} : (tensor<6x8xf32>) -> tensor<1x8xf32>
  return %first, %y : tensor<1x8xf32>, tensor<6x8xf32>
}

// WHY-DAG: "reason": "it keeps 5 rows of 6"
// CHECK-LABEL: @negative_most_rows_are_kept(
// CHECK-NEXT:    "qopt.linear"{{.*}} -> tensor<6x8xf32>
func.func @negative_most_rows_are_kept(%x: tensor<6x8xf32>, %w: tensor<8x8xf32>) -> tensor<5x8xf32> {
  %y = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>} : (tensor<6x8xf32>, tensor<8x8xf32>) -> tensor<6x8xf32>
  %most = "qopt.slice"(%y) {axis = 0, start = 1} : (tensor<6x8xf32>) -> tensor<5x8xf32>
  return %most : tensor<5x8xf32>
}

// A graph network reads each node once for each of its edges.
// WHY-DAG: "reason": "it keeps edges rows, which may exceed nodes"
// CHECK-LABEL: @negative_rows_may_repeat(
// CHECK-NEXT:    "qopt.linear"{{.*}} -> tensor<?x8xf32, ["nodes"]>
func.func @negative_rows_may_repeat(%x: tensor<?x8xf32, ["nodes"]>, %w: tensor<8x8xf32>, %scores: tensor<?x3xf32, ["edges"]>)
    -> tensor<?x8xf32, ["edges"]> {
  %y = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<?x8xf32, ["nodes"]>, tensor<8x8xf32>) -> tensor<?x8xf32, ["nodes"]>
  %ends = "qopt.argsort"(%scores) {axis = 1} : (tensor<?x3xf32, ["edges"]>) -> tensor<?x1xi64, ["edges"]>
  %indices = "qopt.broadcast"(%ends) {block = array<i64: 1, 0>} : (tensor<?x1xi64, ["edges"]>) -> tensor<?x8xi64, ["edges"]>
  %sent = "qopt.gather"(%y, %indices) {axis = 0} : (tensor<?x8xf32, ["nodes"]>, tensor<?x8xi64, ["edges"]>) -> tensor<?x8xf32, ["edges"]>
  return %sent : tensor<?x8xf32, ["edges"]>
}
