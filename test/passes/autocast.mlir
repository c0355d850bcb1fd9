// RUN: qopt-opt %s --qopt-resolve-autocast | FileCheck %s --implicit-check-not=autocast_e
// RUN: qopt-opt %s --qopt-optimize | FileCheck %s --check-prefix=LINEAR
// RUN: qopt-run %s --check --entry nested
// RUN: qopt-run %s --check --entry roles
// RUN: qopt-run %s --check --entry rotated

!x = tensor<20x48xf32>
!w = tensor<48x48xf32>

// The innermost region alone counts, and one without a recipe has the default.
// CHECK-LABEL: @nested(
// CHECK-COUNT-2: "qopt.quantize"{{.*}}rule = "mx_rceil"
// CHECK:         "qopt.matmul"
// CHECK-NEXT:    "qopt.matmul"
// CHECK-COUNT-2: "qopt.quantize"{{.*}}array<i64: 0, 0>{{.*}}rule = "encode"
// CHECK:         "qopt.matmul"
// CHECK-COUNT-2: "qopt.quantize"{{.*}}rule = "mx_rceil"
// CHECK:         "qopt.matmul"
// CHECK-NEXT:    "qopt.matmul"
func.func @nested(%x: !x, %w: !w) -> !x {
  "qopt.autocast_enter"() {recipe = "mxfp8"} : () -> ()
  %0 = "qopt.matmul"(%x, %w) : (!x, !w) -> !x
  "qopt.autocast_enter"() {disabled} : () -> ()
  %1 = "qopt.matmul"(%0, %w) : (!x, !w) -> !x
  "qopt.autocast_enter"() : () -> ()
  %2 = "qopt.matmul"(%1, %w) : (!x, !w) -> !x
  "qopt.autocast_exit"() : () -> ()
  "qopt.autocast_exit"() : () -> ()
  %3 = "qopt.matmul"(%2, %w) : (!x, !w) -> !x
  "qopt.autocast_exit"() : () -> ()
  %4 = "qopt.matmul"(%3, %w) : (!x, !w) -> !x
  return %4 : !x
}

// Each operand has its role's quantizer, with blocks along the summed axis. The input has none.
// CHECK-LABEL: @roles(
// CHECK-SAME:    %[[X:[a-z0-9]+]]: {{.*}}, %[[W:[a-z0-9]+]]: {{.*}}, %[[G:[a-z0-9]+]]:
// CHECK:         "qopt.quantize"(%[[W]], {{.*}}array<i64: 1, 16>{{.*}}"i4"
// CHECK:         "qopt.matmul"(%[[X]],
// CHECK:         "qopt.quantize"(%[[G]], {{.*}}array<i64: 1, 8>{{.*}}"e5m2"
// CHECK:         "qopt.quantize"(%[[W]], {{.*}}array<i64: 16, 1>{{.*}}"i4"
// CHECK:         "qopt.quantize"(%[[G]], {{.*}}array<i64: 8, 1>{{.*}}"e5m2"
// CHECK:         "qopt.matmul"(%{{.*}}, %[[X]])
// LINEAR-LABEL: @roles(
// LINEAR-COUNT-3: "qopt.linear"{{.*}}_quantizer
func.func @roles(%x: !x, %w: !w, %g: !x) -> (!x, !x, !w) {
  "qopt.autocast_enter"() {recipe = {
      weight = {format = "i4", block = array<i64: 1, 16>, rule = "amax", divisor = 7.0},
      grad_output = {format = "e5m2", block = array<i64: 1, 8>, rule = "encode", divisor = 57344.0,
                     apply = "multiply", power_of_two = true, skip_nan = true}}} : () -> ()
  %wt = "qopt.transpose"(%w) {permutation = array<i64: 1, 0>} : (!w) -> !w
  %gt = "qopt.transpose"(%g) {permutation = array<i64: 1, 0>} : (!x) -> tensor<48x20xf32>
  %y = "qopt.matmul"(%x, %wt) : (!x, !w) -> !x
  %dx = "qopt.matmul"(%g, %w) {gemm = "dgrad"} : (!x, !w) -> !x
  %dw = "qopt.matmul"(%gt, %x) {gemm = "wgrad"} : (tensor<48x20xf32>, !x) -> !w
  "qopt.autocast_exit"() : () -> ()
  return %y, %dx, %dw : !x, !x, !w
}

// Both operands are padded and rotated, so the product sums over 32 rows.
// LINEAR-LABEL: @rotated(
// LINEAR:        "qopt.linear"{{.*}}tensor<48x32xf4E2M1FN>{{.*}}tensor<48x32xf4E2M1FN>
func.func @rotated(%gt: tensor<48x20xf32>, %x: !x, %step: tensor<i64>) -> !w {
  "qopt.autocast_enter"(%step) {recipe = "nvfp4"} : (tensor<i64>) -> ()
  %dw = "qopt.matmul"(%gt, %x) {gemm = "wgrad"} : (tensor<48x20xf32>, !x) -> !w
  "qopt.autocast_exit"() : () -> ()
  return %dw : !w
}

// Regions survive the import of upstream ops.
// LINEAR-LABEL: @upstream(
// LINEAR:        "qopt.linear"{{.*}}xf8E4M3FN>
func.func @upstream(%x: !x, %w: !w) -> !x {
  %zero = arith.constant dense<0.0> : !x
  "qopt.autocast_enter"() : () -> ()
  %y = linalg.matmul ins(%x, %w : !x, !w) outs(%zero : !x) -> !x
  "qopt.autocast_exit"() : () -> ()
  return %y : !x
}

// CHECK-LABEL: @negative_batched_or_quantized(
// CHECK-NOT:     "qopt.quantize"
func.func @negative_batched_or_quantized(%a: tensor<2x8x8xf32>, %x: !x, %q: tensor<48x48xi8>,
                                         %s: tensor<1x1xf32>) -> (tensor<2x8x8xf32>, !x) {
  "qopt.autocast_enter"() : () -> ()
  %0 = "qopt.matmul"(%a, %a) : (tensor<2x8x8xf32>, tensor<2x8x8xf32>) -> tensor<2x8x8xf32>
  %w = "qopt.dequantize"(%q, %s) {quantizer = {format = "i8", block = array<i64: 0, 0>}}
      : (tensor<48x48xi8>, tensor<1x1xf32>) -> !w
  %1 = "qopt.matmul"(%x, %w) : (!x, !w) -> !x
  "qopt.autocast_exit"() : () -> ()
  return %0, %1 : tensor<2x8x8xf32>, !x
}
