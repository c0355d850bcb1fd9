// RUN: qopt-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4xi128>) -> tensor<2x2xi128> {
  // expected-error @+1 {{its element type is not one of qopt's formats}}
  %y = "qopt.reshape"(%x) : (tensor<4xi128>) -> tensor<2x2xi128>
  return %y : tensor<2x2xi128>
}

// -----

func.func @f(%x: tensor<1x1x1x1x1x1x1x1x1xf32>) -> tensor<1xf32> {
  // expected-error @+1 {{its rank is above the limit of 8}}
  %y = "qopt.reshape"(%x) : (tensor<1x1x1x1x1x1x1x1x1xf32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}

// -----

func.func @f() -> tensor<2147483648x2147483648xi8> {
  // expected-error @+1 {{more than the limit of 2^48 elements}}
  %y = "qopt.splat"() {value = 0} : () -> tensor<2147483648x2147483648xi8>
  return %y : tensor<2147483648x2147483648xi8>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4xf32, ["m"]> {
  // expected-error @+1 {{must list one size for each dynamic axis}}
  %y = "qopt.reshape"(%x) : (tensor<4xf32>) -> tensor<4xf32, ["m"]>
  return %y : tensor<4xf32, ["m"]>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<?xf32, ["m/2"]> {
  // expected-error @+1 {{must be a sum of products of named sizes}}
  %y = "qopt.reshape"(%x) : (tensor<4xf32>) -> tensor<?xf32, ["m/2"]>
  return %y : tensor<?xf32, ["m/2"]>
}

// -----

func.func @f(%x: tensor<?xf32, ["m"]>) -> tensor<?xf32, ["1+m"]> {
  // expected-error @+1 {{not in canonical form}}
  %y = "qopt.splat"() {value = 0} : () -> tensor<?xf32, ["1+m"]>
  return %y : tensor<?xf32, ["1+m"]>
}

// -----

func.func @f(%x: tensor<?xf32, ["m"]>) -> tensor<?xf32, ["n"]> {
  // expected-error @+1 {{uses the size 'n', which no argument's shape gives}}
  %y = "qopt.splat"() {value = 0} : () -> tensor<?xf32, ["n"]>
  return %y : tensor<?xf32, ["n"]>
}

// -----

func.func @f() -> tensor<4xf32> {
  // expected-error @+1 {{needs a value that is a number or a dynamic size}}
  %y = "qopt.splat"() {value = unit} : () -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<?xf32, ["m"]>) -> tensor<4xf32> {
  // expected-error @+1 {{of a dynamic size must give i64}}
  %y = "qopt.splat"() {value = "m"} : () -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f() -> tensor<4xf32> {
  // expected-error @+1 {{must give i64}}
  %y = "qopt.iota"() {axis = 0} : () -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f() -> tensor<4xi64> {
  // expected-error @+1 {{has an axis outside the shape [4]}}
  %y = "qopt.iota"() {axis = 1} : () -> tensor<4xi64>
  return %y : tensor<4xi64>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<5xf16> {
  // expected-error @+1 {{result has shape [5], expected [4]}}
  %y = "qopt.cast"(%x) : (tensor<4xf32>) -> tensor<5xf16>
  return %y : tensor<5xf16>
}

// -----

func.func @f(%x: tensor<4xi1>) -> tensor<4xi8> {
  // expected-error @+1 {{cannot reinterpret booleans}}
  %y = "qopt.bitcast"(%x) : (tensor<4xi1>) -> tensor<4xi8>
  return %y : tensor<4xi8>
}

// -----

func.func @f(%x: tensor<3xui4>) -> tensor<2xui8> {
  // expected-error @+1 {{needs a last axis that makes a whole number of u8}}
  %y = "qopt.bitcast"(%x) : (tensor<3xui4>) -> tensor<2xui8>
  return %y : tensor<2xui8>
}

// -----

func.func @f(%x: tensor<4xf8E4M3FN>) -> tensor<4xf8E4M3FN> {
  // expected-error @+1 {{cannot compute in e4m3; cast first}}
  %y = "qopt.clamp"(%x) {min = 0.0} : (tensor<4xf8E4M3FN>) -> tensor<4xf8E4M3FN>
  return %y : tensor<4xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4xf8E4M3FN>) -> tensor<4xf8E4M3FN> {
  // expected-error @+1 {{cannot compute in e4m3; cast first}}
  %y = arith.addf %x, %x : tensor<4xf8E4M3FN>
  return %y : tensor<4xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{needs a number as 'min'}}
  %y = "qopt.clamp"(%x) {min = "low"} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4xbf16>) -> tensor<4xbf16> {
  // expected-error @+1 {{has a 'max' that bf16 cannot hold}}
  %y = "qopt.clamp"(%x) {max = 0.1} : (tensor<4xbf16>) -> tensor<4xbf16>
  return %y : tensor<4xbf16>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4xi32> {
  // expected-error @+1 {{cannot change the format}}
  %y = "qopt.reshape"(%x) : (tensor<4xf32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}

// -----

func.func @f(%x: tensor<?x4xf32, ["m"]>) -> tensor<?x2xf32, ["m"]> {
  // expected-error @+1 {{cannot turn [m, 4] into [m, 2]}}
  %y = "qopt.reshape"(%x) : (tensor<?x4xf32, ["m"]>) -> tensor<?x2xf32, ["m"]>
  return %y : tensor<?x2xf32, ["m"]>
}

// -----

func.func @f(%x: tensor<4x2xf32>) -> tensor<4x64xf32> {
  // expected-error @+1 {{needs a block with one size for each of the 2 axes}}
  %y = "qopt.broadcast"(%x) {block = array<i64: 32>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}

// -----

func.func @f(%x: tensor<4x2xf32>) -> tensor<4x64xf32> {
  // expected-error @+1 {{has a block size out of range on axis 1}}
  %y = "qopt.broadcast"(%x) {block = array<i64: 1, -2>} : (tensor<4x2xf32>) -> tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}

// -----

func.func @f(%x: tensor<4x2xf32>) -> tensor<4x65xf32> {
  // expected-error @+1 {{source has shape [4, 2], expected [4, 3]}}
  %y = "qopt.broadcast"(%x) {block = array<i64: 1, 32>} : (tensor<4x2xf32>) -> tensor<4x65xf32>
  return %y : tensor<4x65xf32>
}

// -----

func.func @f(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // expected-error @+1 {{needs a permutation of 2 axes}}
  %y = "qopt.transpose"(%x) {permutation = array<i64: 1, 1>} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{needs a start of 0 or more and a step of 1 or more}}
  %y = "qopt.slice"(%x) {axis = 0, start = 0, step = 0} : (tensor<4xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{reads element 4 of an axis of length 4}}
  %y = "qopt.slice"(%x) {axis = 0, start = 3} : (tensor<4xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{needs one stride for each axis}}
  %y = "qopt.strided"(%x) {strides = []} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = arith.negf %x : tensor<4xf32>
  // expected-error @+1 {{applies only to an argument}}
  %y = "qopt.strided"(%a) {strides = [2 : i64]} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4xf32>, %i: tensor<2xi8>) -> tensor<2xf32> {
  // expected-error @+1 {{needs i32 or i64 indices}}
  %y = "qopt.gather"(%x, %i) {axis = 0} : (tensor<4xf32>, tensor<2xi8>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) -> tensor<1xf32> {
  // expected-error @+1 {{needs a kind of sum, max, min or absmax}}
  %y = "qopt.reduce"(%x) {kind = "mean", block = array<i64: 0>} : (tensor<4xf32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}

// -----

func.func @f(%x: tensor<4xbf16>) -> tensor<1xbf16> {
  // expected-error @+1 {{cannot take the sum of bf16; cast first}}
  %y = "qopt.reduce"(%x) {kind = "sum", block = array<i64: 0>} : (tensor<4xbf16>) -> tensor<1xbf16>
  return %y : tensor<1xbf16>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{attribute 'quantizer' has no field 'round'}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, round = 1}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{needs the field 'format'}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {block = array<i64: 1, 32>}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{field 'format' must be the name of a format}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "fp8", block = array<i64: 1, 32>}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{field 'block' must be an array<i64>}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = 32}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{field 'apply' must be one of divide, reciprocal, multiply}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, apply = "shift"}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{field 'saturate' must be true or false}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, saturate = 1.0}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{field 'divisor' must be a number}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, divisor = "max"}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{needs scales in a float format}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, scale_format = "i8"}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xi4> {
  // expected-error @+1 {{has a code range that is not a range of whole i4 codes}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "i4", block = array<i64: 1, 32>, code_min = 9.0}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xi4>
  return %y : tensor<4x64xi4>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{has codes in e4m3, but its quantizer says e5m2}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e5m2", block = array<i64: 1, 32>}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{scale has shape [4, 2], expected [4, 3]}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 24>}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x64xi1> {
  // expected-error @+1 {{cannot have boolean codes}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "bool", block = array<i64: 1, 32>}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x64xi1>
  return %y : tensor<4x64xi1>
}

// -----

func.func @f(%x: tensor<4x64xbf16>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{computes in bf16, which cannot hold f32 scales}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>}}
      : (tensor<4x64xbf16>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xi32>, %s: tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{computes in f16, bf16, f32 or f64, not i32}}
  %y = "qopt.quantize"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>}}
      : (tensor<4x64xi32>, tensor<4x2xf32>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>, %z: tensor<4x2xi8>) -> tensor<4x64xi8> {
  // expected-error @+1 {{needs a zero point exactly if its quantizer has one}}
  %y = "qopt.quantize"(%x, %s, %z) {quantizer = {format = "i8", block = array<i64: 1, 32>}}
      : (tensor<4x64xf32>, tensor<4x2xf32>, tensor<4x2xi8>) -> tensor<4x64xi8>
  return %y : tensor<4x64xi8>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>, %z: tensor<4x2xi8>)
    -> tensor<4x64xf8E4M3FN> {
  // expected-error @+1 {{can have a zero point only if it and the codes are integers}}
  %y = "qopt.quantize"(%x, %s, %z) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, zero_point = "after_rounding"}}
      : (tensor<4x64xf32>, tensor<4x2xf32>, tensor<4x2xi8>) -> tensor<4x64xf8E4M3FN>
  return %y : tensor<4x64xf8E4M3FN>
}

// -----

func.func @f(%x: tensor<4x64xf32>) -> tensor<4x2xf32> {
  // expected-error @+1 {{needs a quantizer with a rule}}
  %y = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 1, 32>}}
      : (tensor<4x64xf32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

// -----

func.func @f(%x: tensor<4x64xbf16>) -> tensor<4x2xf32> {
  // expected-error @+1 {{needs an f32 source}}
  %y = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, rule = "mx_floor"}}
      : (tensor<4x64xbf16>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

// -----

func.func @f(%x: tensor<4x64xf32>, %s: tensor<4x2xf32>) -> tensor<4x2xf32> {
  // expected-error @+1 {{takes a tensor scale only}}
  %y = "qopt.scale"(%x, %s) {quantizer = {format = "e4m3", block = array<i64: 1, 32>, rule = "amax"}}
      : (tensor<4x64xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

// -----

func.func @f(%a: tensor<4x8xf32>, %b: tensor<2x8x4xf32>) -> tensor<4x4xf32> {
  // expected-error @+1 {{cannot multiply [4, 8] by [2, 8, 4]}}
  %y = "qopt.matmul"(%a, %b) : (tensor<4x8xf32>, tensor<2x8x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

func.func @f(%a: tensor<4x8xf32>, %b: tensor<9x4xf32>) -> tensor<4x4xf32> {
  // expected-error @+1 {{right operand has shape [9, 4], expected [8, 4]}}
  %y = "qopt.matmul"(%a, %b) : (tensor<4x8xf32>, tensor<9x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

func.func @f(%a: tensor<4x4xf64>) -> tensor<4x4xf32> {
  // expected-error @+1 {{cannot multiply f64}}
  %y = "qopt.matmul"(%a, %a) : (tensor<4x4xf64>, tensor<4x4xf64>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

func.func @f(%a: tensor<4x4xf32>) -> tensor<4x4xi32> {
  // expected-error @+1 {{gives f32, or i32 for integers without scales}}
  %y = "qopt.matmul"(%a, %a) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xi32>
  return %y : tensor<4x4xi32>
}

// -----

func.func @f(%a: tensor<4x4xi8>, %z: tensor<1x1xi8>) -> tensor<4x4xf32> {
  // expected-error @+1 {{has a zero point without a scale}}
  %y = "qopt.linear"(%a, %z, %a) {operandSegmentSizes = array<i32: 1, 0, 1, 1, 0, 0>}
      : (tensor<4x4xi8>, tensor<1x1xi8>, tensor<4x4xi8>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

func.func @f(%a: tensor<4x4xi8>, %s: tensor<1x1xf64>) -> tensor<4x4xf32> {
  // expected-error @+1 {{cannot take f64 scales; cast them to f32}}
  %y = "qopt.linear"(%a, %s, %a) {operandSegmentSizes = array<i32: 1, 1, 0, 1, 0, 0>}
      : (tensor<4x4xi8>, tensor<1x1xf64>, tensor<4x4xi8>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

func.func @f(%a: tensor<4x4xi8>, %s: tensor<1x1xf32>, %z: tensor<1x1xi64>) -> tensor<4x4xf32> {
  // expected-error @+1 {{cannot take i64 zero points; cast them to i32}}
  %y = "qopt.linear"(%a, %s, %z, %a) {operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>}
      : (tensor<4x4xi8>, tensor<1x1xf32>, tensor<1x1xi64>, tensor<4x4xi8>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

func.func @f(%t: tensor<4xf32>, %i: tensor<3xi64>, %o: tensor<2xi64>) -> tensor<2x4xf32> {
  // expected-error @+1 {{needs a 2-D table, and 1-D indices and offsets}}
  %y = "qopt.embedding_bag"(%t, %i, %o) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>}
      : (tensor<4xf32>, tensor<3xi64>, tensor<2xi64>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

func.func @f(%t: tensor<4x4xf32>, %i: tensor<3xi64>, %o: tensor<2xi32>) -> tensor<2x4xf32> {
  // expected-error @+1 {{needs indices and offsets both in i32 or both in i64}}
  %y = "qopt.embedding_bag"(%t, %i, %o) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>}
      : (tensor<4x4xf32>, tensor<3xi64>, tensor<2xi32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

func.func @f(%t: tensor<4x4xf32>, %i: tensor<3xi64>, %o: tensor<2xi64>) -> tensor<2x4xf16> {
  // expected-error @+1 {{has its weights and its result in f32}}
  %y = "qopt.embedding_bag"(%t, %i, %o) {operandSegmentSizes = array<i32: 1, 0, 0, 1, 1, 0>}
      : (tensor<4x4xf32>, tensor<3xi64>, tensor<2xi64>) -> tensor<2x4xf16>
  return %y : tensor<2x4xf16>
}

// -----

// expected-error @+1 {{is qopt IR version 1000, but this qopt reads up to}}
module attributes {qopt.version = 1000} {}

// -----

// expected-error @+1 {{has a qopt.version that is not a positive integer}}
module attributes {qopt.version = "one"} {}

// -----

// expected-error @+1 {{result 0 updates argument 0, which must have its type}}
func.func private @f(tensor<4xf32>) -> (tensor<4xi32> {qopt.updates = 0})

// -----

// expected-error @+1 {{updates argument 0 twice}}
func.func private @f(tensor<i8>) -> (tensor<i8> {qopt.updates = 0}, tensor<i8> {qopt.updates = 0})
