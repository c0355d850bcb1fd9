// RUN: qopt-opt %s --qopt-expand-quantizers --qopt-fuse | FileCheck %s
// RUN: sed -n "s/^func.func @\([a-z0-9_]*\).*/\1/p" %s | xargs -n1 qopt-run %s --check --entry

// No pattern knows this scale, and it is one kernel all the same.
// CHECK-LABEL: @unknown_formula(
// CHECK-NEXT:    :2 = call
// CHECK-NEXT:    return
func.func @unknown_formula(%x: tensor<?x1024xf32, ["m"]>)
    -> (tensor<?x1024xf8E5M2, ["m"]>, tensor<?x32xf32, ["m"]>) {
  %a = arith.mulf %x, %x : tensor<?x1024xf32, ["m"]>
  %sum = "qopt.reduce"(%a) {kind = "sum", block = array<i64: 1, 32>}
      : (tensor<?x1024xf32, ["m"]>) -> tensor<?x32xf32, ["m"]>
  %s = math.rsqrt %sum : tensor<?x32xf32, ["m"]>
  %b = "qopt.broadcast"(%s) {block = array<i64: 1, 32>}
      : (tensor<?x32xf32, ["m"]>) -> tensor<?x1024xf32, ["m"]>
  %y = arith.mulf %x, %b : tensor<?x1024xf32, ["m"]>
  %q = "qopt.cast"(%y) : (tensor<?x1024xf32, ["m"]>) -> tensor<?x1024xf8E5M2, ["m"]>
  return %q, %s : tensor<?x1024xf8E5M2, ["m"]>, tensor<?x32xf32, ["m"]>
}

// CHECK-LABEL: @ragged_tiles(
// CHECK-NEXT:    :2 = call
// CHECK-NEXT:    return
func.func @ragged_tiles(%x: tensor<200x70xf32>) -> (tensor<200x70xf8E4M3FN>, tensor<2x3xf32>) {
  %s = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 128, 32>, rule = "amax", divisor = 448.0}}
      : (tensor<200x70xf32>) -> tensor<2x3xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 128, 32>}}
      : (tensor<200x70xf32>, tensor<2x3xf32>) -> tensor<200x70xf8E4M3FN>
  return %q, %s : tensor<200x70xf8E4M3FN>, tensor<2x3xf32>
}

// Threads share the rows, so the first kernel leaves a partial result for each.
// CHECK-LABEL: @negative_whole_tensor(
// CHECK-NEXT:    -> tensor<512x1xf32>
// CHECK:         -> tensor<512x512xf8E4M3FN>
func.func @negative_whole_tensor(%x: tensor<512x512xf32>) -> tensor<512x512xf8E4M3FN> {
  %s = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 0, 0>, rule = "amax", divisor = 448.0}}
      : (tensor<512x512xf32>) -> tensor<1x1xf32>
  %q = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 0, 0>}}
      : (tensor<512x512xf32>, tensor<1x1xf32>) -> tensor<512x512xf8E4M3FN>
  return %q : tensor<512x512xf8E4M3FN>
}

// CHECK-LABEL: @parts_go_into_the_concat(
// CHECK-NEXT:    :2 = call
// CHECK-NEXT:    tensor.concat {{.*}}{placed}
// CHECK-NEXT:    return
func.func @parts_go_into_the_concat(%a: tensor<4x13xf32>, %b: tensor<4x7xf32>) -> tensor<4x20xf32> {
  %p = math.exp %a : tensor<4x13xf32>
  %q = arith.negf %b : tensor<4x7xf32>
  %y = tensor.concat dim(1) %p, %q : (tensor<4x13xf32>, tensor<4x7xf32>) -> tensor<4x20xf32>
  return %y : tensor<4x20xf32>
}

// CHECK-LABEL: @epilogue(
// CHECK-NEXT:    qopt.linear
// CHECK-NEXT:    call @[[$EPILOGUE:[a-z_0-9]+]]
// CHECK-NEXT:    return
func.func @epilogue(%x: tensor<4x8xf32>, %w: tensor<128x8xf32>)
    -> (tensor<4x128xf8E4M3FN>, tensor<4x4xf8E8M0FNU>) {
  %p = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<128x8xf32>) -> tensor<4x128xf32>
  %r = "qopt.clamp"(%p) {min = 0.0} : (tensor<4x128xf32>) -> tensor<4x128xf32>
  %s = "qopt.scale"(%r) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, rule = "mx_floor", scale_format = "e8m0"}}
      : (tensor<4x128xf32>) -> tensor<4x4xf8E8M0FNU>
  %q = "qopt.quantize"(%r, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, scale_format = "e8m0"}}
      : (tensor<4x128xf32>, tensor<4x4xf8E8M0FNU>) -> tensor<4x128xf8E4M3FN>
  return %q, %s : tensor<4x128xf8E4M3FN>, tensor<4x4xf8E8M0FNU>
}

// CHECK-LABEL: @negative_whole_rows(
// CHECK-NEXT:    qopt.linear
// CHECK-NEXT:    call @[[$ROWS:[a-z_0-9]+]]
func.func @negative_whole_rows(%x: tensor<4x8xf32>, %w: tensor<128x8xf32>) -> tensor<4x1xf32> {
  %p = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<128x8xf32>) -> tensor<4x128xf32>
  %y = "qopt.reduce"(%p) {kind = "max", block = array<i64: 1, 0>}
      : (tensor<4x128xf32>) -> tensor<4x1xf32>
  return %y : tensor<4x1xf32>
}

// The cast narrows the product, and is its epilogue. The negation narrows nothing.
// CHECK-LABEL: @rotation_is_one_kernel(
// CHECK-NEXT:    qopt.linear
// CHECK-NEXT:    call {{.*}} -> tensor<4x128xbf16>
// CHECK-NEXT:    call
// CHECK-NEXT:    return
func.func @rotation_is_one_kernel(%x: tensor<4x8xf32>, %w: tensor<128x8xf32>) -> tensor<4x128xbf16> {
  %p = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<128x8xf32>) -> tensor<4x128xf32>
  %y = "qopt.cast"(%p) : (tensor<4x128xf32>) -> tensor<4x128xbf16>
  %low = "qopt.slice"(%y) {axis = 1, start = 0} : (tensor<4x128xbf16>) -> tensor<4x64xbf16>
  %high = "qopt.slice"(%y) {axis = 1, start = 64} : (tensor<4x128xbf16>) -> tensor<4x64xbf16>
  %negated = arith.negf %high : tensor<4x64xbf16>
  %turned = tensor.concat dim(1) %negated, %low : (tensor<4x64xbf16>, tensor<4x64xbf16>) -> tensor<4x128xbf16>
  %sum = arith.addf %y, %turned : tensor<4x128xbf16>
  return %sum : tensor<4x128xbf16>
}

// CHECK-LABEL: @second_product_waits_as_codes(
// CHECK-NEXT:    qopt.linear
// CHECK-NEXT:    call {{.*}} -> tensor<4x64xi8>
// CHECK-NEXT:    qopt.linear
// CHECK-NEXT:    call
// CHECK-NEXT:    return
func.func @second_product_waits_as_codes(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>, %w: tensor<64x8xf32>)
    -> tensor<4x64xf32> {
  %a = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<64x8xf32>) -> tensor<4x64xf32>
  %b = "qopt.linear"(%y, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<64x8xf32>) -> tensor<4x64xf32>
  %codes = "qopt.cast"(%b) : (tensor<4x64xf32>) -> tensor<4x64xi8>
  %values = "qopt.cast"(%codes) : (tensor<4x64xi8>) -> tensor<4x64xf32>
  %sum = arith.addf %a, %values : tensor<4x64xf32>
  return %sum : tensor<4x64xf32>
}

// CHECK-LABEL: @negative_first_product_is_stored_anyway(
// CHECK-NOT:     tensor<4x64xi8>
// CHECK:         return
func.func @negative_first_product_is_stored_anyway(%x: tensor<4x8xf32>, %y: tensor<4x8xf32>, %w: tensor<64x8xf32>)
    -> (tensor<4x64xf32>, tensor<4x64xf32>) {
  %a = "qopt.linear"(%x, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<64x8xf32>) -> tensor<4x64xf32>
  %b = "qopt.linear"(%y, %w) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 0, 0>}
      : (tensor<4x8xf32>, tensor<64x8xf32>) -> tensor<4x64xf32>
  %codes = "qopt.cast"(%b) : (tensor<4x64xf32>) -> tensor<4x64xi8>
  %values = "qopt.cast"(%codes) : (tensor<4x64xi8>) -> tensor<4x64xf32>
  %sum = arith.addf %a, %values : tensor<4x64xf32>
  return %sum, %a : tensor<4x64xf32>, tensor<4x64xf32>
}

// CHECK-LABEL: @equal_kernels_are_one(
// CHECK-NEXT:    call @[[EXP:[a-z_0-9]+]](
// CHECK-NEXT:    call @[[EXP]](
func.func @equal_kernels_are_one(%x: tensor<64xf32>, %y: tensor<64xf32>)
    -> (tensor<64xf32>, tensor<64xf32>) {
  %a = math.exp %x : tensor<64xf32>
  %b = math.exp %y : tensor<64xf32>
  return %a, %b : tensor<64xf32>, tensor<64xf32>
}

// CHECK: func.func private @[[$EPILOGUE]]({{.*}}{epilogue = 0 : i64, rows = 8 : i64}
// CHECK: func.func private @[[$ROWS]]({{.*}}{rows = 4 : i64}
