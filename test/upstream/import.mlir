// RUN: qopt-opt %s --qopt-import --allow-unregistered-dialect --split-input-file | FileCheck %s
// RUN: qopt-opt %s --qopt-optimize --allow-unregistered-dialect --split-input-file \
// RUN:   | mlir-opt --irdl-file=%irdl --allow-unregistered-dialect --split-input-file
// RUN: qopt-opt %s --qopt-import --qopt-raise --allow-unregistered-dialect --split-input-file \
// RUN:   | FileCheck %s --check-prefix=RAISED

// Each `?` is a size of its own, until an op needs two of them to be equal.
// CHECK-LABEL: @sizes(
// CHECK-SAME:    tensor<?x?xf32, ["arg0_0", "arg0_1"]>, %{{.+}}: tensor<?x?xf32, ["arg1_0", "arg0_1"]>)
// CHECK-SAME:    -> tensor<?x?xf32, ["arg0_0+arg1_0", "arg0_1"]>
func.func @sizes(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %z = tensor.concat dim(0) %x, %y : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  return %z : tensor<?x?xf32>
}

// CHECK-LABEL: @asserted_sizes(
// CHECK-SAME:    ["arg0_0"]>, %{{.+}}: tensor<?xf32, ["arg0_0"]>)
// CHECK-NEXT:    return
func.func @asserted_sizes(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?xf32>
  %n = tensor.dim %y, %c0 : tensor<?xf32>
  %same = arith.cmpi eq, %m, %n : index
  cf.assert %same, "mismatch"
  return %y : tensor<?xf32>
}

// Beside qopt's own ops, a bare `?` stays the one unnamed size.
// CHECK-LABEL: @negative_unnamed_size(%arg0: tensor<?xf32>)
func.func @negative_unnamed_size(%x: tensor<?xf32>) -> tensor<?xf32> {
  %half = "qopt.cast"(%x) : (tensor<?xf32>) -> tensor<?xf16>
  // CHECK-COUNT-2: qopt.cast
  %y = arith.extf %half : tensor<?xf16> to tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// An unknown op keeps its types, and what depends on its sizes is left alone too.
// CHECK-LABEL: @unknown_op(
// CHECK:         %[[WIDE:.+]] = "qopt.cast"
// CHECK:         %[[OLD:.+]] = tensor.cast %[[WIDE]] : {{.*}} to tensor<?xf32>
// CHECK:         "my.filter"(%[[OLD]]) : (tensor<?xf32>) -> tensor<?xf32>
// CHECK:         arith.truncf
func.func @unknown_op(%x: tensor<?xf16>) -> tensor<?xf16> {
  %wide = arith.extf %x : tensor<?xf16> to tensor<?xf32>
  %kept = "my.filter"(%wide) : (tensor<?xf32>) -> tensor<?xf32>
  %y = arith.truncf %kept : tensor<?xf32> to tensor<?xf16>
  return %y : tensor<?xf16>
}

// CHECK-LABEL: @unknown_size(
// CHECK:         arith.addf
func.func @unknown_size(%n: index) -> tensor<?xf32> {
  %x = tensor.empty(%n) : tensor<?xf32>
  %y = arith.addf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// CHECK-LABEL: @negative_product_reduction(
// CHECK:         linalg.reduce
func.func @negative_product_reduction(%x: tensor<4xf32>, %init: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce {arith.mulf} ins(%x : tensor<4xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}

// CHECK-LABEL: @negative_rounding_mode(
// CHECK:         arith.truncf
func.func @negative_rounding_mode(%x: tensor<4xf32>) -> tensor<4xf16> {
  %y = arith.truncf %x toward_zero : tensor<4xf32> to tensor<4xf16>
  return %y : tensor<4xf16>
}

// -----

// CHECK-NOT:   @helper
// CHECK-LABEL: @inlines(
// CHECK-NEXT:    qopt.cast
// CHECK-NEXT:    call @forever
func.func private @helper(%x: tensor<4xf16>) -> tensor<4xf32> {
  %y = "qopt.cast"(%x) : (tensor<4xf16>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func @inlines(%x: tensor<4xf16>) -> tensor<4xf32> {
  %y = call @helper(%x) : (tensor<4xf16>) -> tensor<4xf32>
  %z = call @forever(%y) : (tensor<4xf32>) -> tensor<4xf32>
  return %z : tensor<4xf32>
}
func.func private @forever(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @forever(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// The scales' broadcast gives the blocks.
// CHECK-LABEL: @block_scales(
// CHECK:         "qopt.dequantize"{{.*}}block = array<i64: 1, 32>, format = "e2m1", scale_format = "e8m0"
func.func @block_scales(%x: tensor<4x64xf4E2M1FN>, %s: tensor<4x2xf8E8M0FNU>) -> tensor<4x64xf32> {
  %empty = tensor.empty() : tensor<4x2x32xf8E8M0FNU>
  %spread = linalg.broadcast ins(%s : tensor<4x2xf8E8M0FNU>)
      outs(%empty : tensor<4x2x32xf8E8M0FNU>) dimensions = [2]
  %each = tensor.collapse_shape %spread [[0], [1, 2]]
      : tensor<4x2x32xf8E8M0FNU> into tensor<4x64xf8E8M0FNU>
  %y = arith.scaling_extf %x, %each : tensor<4x64xf4E2M1FN>, tensor<4x64xf8E8M0FNU> to tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}

// -----

// As torch-mlir spells unsigned codes: signless bytes, and a zero point that is subtracted in i64.
// RAISED-LABEL: @codes_in_wide_integers(
// RAISED:         %[[CODES:.+]] = "qopt.quantize"{{.*}}format = "u8"
// RAISED:         "qopt.dequantize"(%[[CODES]],
func.func @codes_in_wide_integers(%x: tensor<8xf32>) -> tensor<8xf32> {
  %step = arith.constant 0.25 : f32
  %low = arith.constant 0.0 : f32
  %high = arith.constant 255.0 : f32
  %offset = arith.constant 131.0 : f32
  %zero = arith.constant 131 : i64
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%x : tensor<8xf32>) {
  ^bb0(%in: f32):
    %steps = arith.divf %in, %step : f32
    %whole = math.roundeven %steps : f32
    %shifted = arith.addf %whole, %offset : f32
    %above = arith.maximumf %shifted, %low : f32
    %within = arith.minimumf %above, %high : f32
    %code = arith.fptoui %within : f32 to i8
    %wide = arith.extui %code : i8 to i64
    %centred = arith.subi %wide, %zero : i64
    %real = arith.sitofp %centred : i64 to f32
    %back = arith.mulf %real, %step : f32
    linalg.yield %back : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// This difference can be too large for f32 to hold exactly, so it stays an integer.
// RAISED-LABEL: @negative_wide_zero_point(
// RAISED:         arith.subi
func.func @negative_wide_zero_point(%x: tensor<8xi8>, %zero: tensor<8xi32>) -> tensor<8xf32> {
  %wide = arith.extsi %x : tensor<8xi8> to tensor<8xi32>
  %centred = arith.subi %wide, %zero : tensor<8xi32>
  %y = arith.sitofp %centred : tensor<8xi32> to tensor<8xf32>
  return %y : tensor<8xf32>
}
