// RUN: qopt-opt %s --qopt-form-experts | FileCheck %s
// RUN: qopt-opt %s --qopt-arrange-experts | FileCheck %s --check-prefix=ARRANGED

// CHECK-LABEL: @chosen_matrices(
// CHECK-SAME:    tensor<3x8xf32>, %[[W:[a-z0-9]+]]:
// CHECK-NOT:     qopt.gather
// CHECK-NOT:     qopt.broadcast
// CHECK:         "qopt.experts"(%{{[0-9]+}}, %[[W]], %{{.*}}tensor<3x2xi64>) -> tensor<6x5xf32>
func.func @chosen_matrices(%x: tensor<3x8xf32>, %w: tensor<4x5x8xf32>, %ids: tensor<6x1x1xi64>) -> tensor<6x5x1xf32> {
  %rows = "qopt.reshape"(%x) : (tensor<3x8xf32>) -> tensor<3x1x8xf32>
  %twice = "qopt.broadcast"(%rows) {block = array<i64: 1, 0, 1>} : (tensor<3x1x8xf32>) -> tensor<3x2x8xf32>
  %columns = "qopt.reshape"(%twice) : (tensor<3x2x8xf32>) -> tensor<6x8x1xf32>
  %each = "qopt.broadcast"(%ids) {block = array<i64: 1, 0, 0>} : (tensor<6x1x1xi64>) -> tensor<6x5x8xi64>
  %chosen = "qopt.gather"(%w, %each) {axis = 0} : (tensor<4x5x8xf32>, tensor<6x5x8xi64>) -> tensor<6x5x8xf32>
  %y = "qopt.matmul"(%chosen, %columns) : (tensor<6x5x8xf32>, tensor<6x8x1xf32>) -> tensor<6x5x1xf32>
  return %y : tensor<6x5x1xf32>
}

// Each element chooses for itself.
// CHECK-LABEL: @negative_chosen_elements(
// CHECK:         "qopt.matmul"
func.func @negative_chosen_elements(%x: tensor<6x8x1xf32>, %w: tensor<4x5x8xf32>, %ids: tensor<6x5x8xi64>) -> tensor<6x5x1xf32> {
  %chosen = "qopt.gather"(%w, %ids) {axis = 0} : (tensor<4x5x8xf32>, tensor<6x5x8xi64>) -> tensor<6x5x8xf32>
  %y = "qopt.matmul"(%chosen, %x) : (tensor<6x5x8xf32>, tensor<6x8x1xf32>) -> tensor<6x5x1xf32>
  return %y : tensor<6x5x1xf32>
}

// The first result needs no sorting. The second adds rows that were never sorted, and so does.
// CHECK-LABEL: @sorted_rows(
// CHECK:         "qopt.experts"
// CHECK-NOT:     qopt.gather
// CHECK:         %[[Y:.+]] = "qopt.experts"
// CHECK:         %[[Z:.+]] = "qopt.scatter"
// CHECK:         return %[[Y]], %[[Z]]
func.func @sorted_rows(%x: tensor<6x1xf32>, %w: tensor<4x1x1xf32>, %ids: tensor<6xi64>) -> (tensor<6x1xf32>, tensor<6x1xf32>) {
  %order = "qopt.argsort"(%ids) {axis = 0} : (tensor<6xi64>) -> tensor<6xi64>
  %sorted = "qopt.gather"(%ids, %order) {axis = 0} : (tensor<6xi64>, tensor<6xi64>) -> tensor<6xi64>
  %choices = "qopt.reshape"(%sorted) : (tensor<6xi64>) -> tensor<6x1xi64>
  %each = "qopt.reshape"(%order) : (tensor<6xi64>) -> tensor<6x1xi64>
  %rows = "qopt.gather"(%x, %each) {axis = 0} : (tensor<6x1xf32>, tensor<6x1xi64>) -> tensor<6x1xf32>
  %y = "qopt.experts"(%rows, %w, %choices) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0, 1>}
      : (tensor<6x1xf32>, tensor<4x1x1xf32>, tensor<6x1xi64>) -> tensor<6x1xf32>
  %back = "qopt.scatter"(%x, %order, %y) {axis = 0} : (tensor<6x1xf32>, tensor<6xi64>, tensor<6x1xf32>) -> tensor<6x1xf32>
  %mixed = arith.addf %y, %x : tensor<6x1xf32>
  %kept = "qopt.scatter"(%x, %order, %mixed) {axis = 0} : (tensor<6x1xf32>, tensor<6xi64>, tensor<6x1xf32>) -> tensor<6x1xf32>
  return %back, %kept : tensor<6x1xf32>, tensor<6x1xf32>
}

// The first gather undoes the order. The second's indices are not its inverse.
// CHECK-LABEL: @inverse_order(
// CHECK:         "qopt.experts"
// CHECK:         %[[Y:.+]] = "qopt.experts"
// CHECK:         %[[Z:.+]] = "qopt.gather"
// CHECK:         return %[[Y]], %[[Z]]
func.func @inverse_order(%x: tensor<6x1xf32>, %w: tensor<4x1x1xf32>, %ids: tensor<6xi64>) -> (tensor<6x1xf32>, tensor<6x1xf32>) {
  %order = "qopt.argsort"(%ids) {axis = 0} : (tensor<6xi64>) -> tensor<6xi64>
  %sorted = "qopt.gather"(%ids, %order) {axis = 0} : (tensor<6xi64>, tensor<6xi64>) -> tensor<6xi64>
  %choices = "qopt.reshape"(%sorted) : (tensor<6xi64>) -> tensor<6x1xi64>
  %each = "qopt.reshape"(%order) : (tensor<6xi64>) -> tensor<6x1xi64>
  %rows = "qopt.gather"(%x, %each) {axis = 0} : (tensor<6x1xf32>, tensor<6x1xi64>) -> tensor<6x1xf32>
  %y = "qopt.experts"(%rows, %w, %choices) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0, 1>}
      : (tensor<6x1xf32>, tensor<4x1x1xf32>, tensor<6x1xi64>) -> tensor<6x1xf32>
  %iota = "qopt.iota"() {axis = 0} : () -> tensor<6xi64>
  %inverse = "qopt.scatter"(%ids, %order, %iota) {axis = 0} : (tensor<6xi64>, tensor<6xi64>, tensor<6xi64>) -> tensor<6xi64>
  %inverse1 = "qopt.reshape"(%inverse) : (tensor<6xi64>) -> tensor<6x1xi64>
  %back = "qopt.gather"(%y, %inverse1) {axis = 0} : (tensor<6x1xf32>, tensor<6x1xi64>) -> tensor<6x1xf32>
  %other = "qopt.scatter"(%ids, %order, %ids) {axis = 0} : (tensor<6xi64>, tensor<6xi64>, tensor<6xi64>) -> tensor<6xi64>
  %other1 = "qopt.reshape"(%other) : (tensor<6xi64>) -> tensor<6x1xi64>
  %kept = "qopt.gather"(%y, %other1) {axis = 0} : (tensor<6x1xf32>, tensor<6x1xi64>) -> tensor<6x1xf32>
  return %back, %kept : tensor<6x1xf32>, tensor<6x1xf32>
}

// The whole matrix is repeated, not each row.
// CHECK-LABEL: @negative_tiled_rows(
// CHECK:         "qopt.experts"{{.*}}tensor<6x1xi64>) -> tensor<6x5xf32>
func.func @negative_tiled_rows(%x: tensor<1x3x8xf32>, %w: tensor<4x5x8xf32>, %ids: tensor<6x1xi64>) -> tensor<6x5xf32> {
  %twice = "qopt.broadcast"(%x) {block = array<i64: 0, 1, 1>} : (tensor<1x3x8xf32>) -> tensor<2x3x8xf32>
  %rows = "qopt.reshape"(%twice) : (tensor<2x3x8xf32>) -> tensor<6x8xf32>
  %y = "qopt.experts"(%rows, %w, %ids) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0, 1>}
      : (tensor<6x8xf32>, tensor<4x5x8xf32>, tensor<6x1xi64>) -> tensor<6x5xf32>
  return %y : tensor<6x5xf32>
}

// ARRANGED-LABEL: @gate_and_up(
// ARRANGED:         "qopt.experts"{{.*}}{interleave,
// ARRANGED-COUNT-2: "qopt.cast"{{.*}} -> tensor<6x64xbf16>
func.func @gate_and_up(%x: tensor<3x8xf32>, %w: tensor<4x128x8xf32>, %ids: tensor<3x2xi64>) -> tensor<6x64xbf16> {
  %y = "qopt.experts"(%x, %w, %ids) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0, 1>}
      : (tensor<3x8xf32>, tensor<4x128x8xf32>, tensor<3x2xi64>) -> tensor<6x128xf32>
  %narrow = "qopt.cast"(%y) : (tensor<6x128xf32>) -> tensor<6x128xbf16>
  %gate = "qopt.slice"(%narrow) {axis = 1, start = 0} : (tensor<6x128xbf16>) -> tensor<6x64xbf16>
  %up = "qopt.slice"(%narrow) {axis = 1, start = 64} : (tensor<6x128xbf16>) -> tensor<6x64xbf16>
  %both = arith.mulf %gate, %up : tensor<6x64xbf16>
  return %both : tensor<6x64xbf16>
}

// ARRANGED-LABEL: @negative_narrow_halves(
// ARRANGED-NOT:     interleave
func.func @negative_narrow_halves(%x: tensor<3x8xf32>, %w: tensor<4x64x8xf32>, %ids: tensor<3x2xi64>) -> tensor<6x32xf32> {
  %y = "qopt.experts"(%x, %w, %ids) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0, 1>}
      : (tensor<3x8xf32>, tensor<4x64x8xf32>, tensor<3x2xi64>) -> tensor<6x64xf32>
  %gate = "qopt.slice"(%y) {axis = 1, start = 0} : (tensor<6x64xf32>) -> tensor<6x32xf32>
  %up = "qopt.slice"(%y) {axis = 1, start = 32} : (tensor<6x64xf32>) -> tensor<6x32xf32>
  %both = arith.mulf %gate, %up : tensor<6x32xf32>
  return %both : tensor<6x32xf32>
}
