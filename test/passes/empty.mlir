// Rewrites whose conditions hold vacuously, or fail to, when a tensor has no elements.

// With no rows, any two lengths have the same count. 63 nibbles still do not make whole bytes.
// RUN: qopt-run %s --check --entry odd_nibbles
func.func @odd_nibbles(%n: tensor<0x63xui4>) -> tensor<0x31xui8> {
  %v = "qopt.cast"(%n) : (tensor<0x63xui4>) -> tensor<0x63xui8>
  %even = "qopt.slice"(%v) {axis = 1, start = 0, step = 2} : (tensor<0x63xui8>) -> tensor<0x31xui8>
  %odd = "qopt.slice"(%v) {axis = 1, start = 1, step = 2} : (tensor<0x63xui8>) -> tensor<0x31xui8>
  %a = "qopt.cast"(%odd) : (tensor<0x31xui8>) -> tensor<0x31xi32>
  %four = "qopt.splat"() {value = 4} : () -> tensor<0x31xi32>
  %b = arith.shli %a, %four : tensor<0x31xi32>
  %c = "qopt.cast"(%b) : (tensor<0x31xi32>) -> tensor<0x31xui8>
  %low = "qopt.cast"(%even) : (tensor<0x31xui8>) -> tensor<0x31xi32>
  %high = "qopt.cast"(%c) : (tensor<0x31xui8>) -> tensor<0x31xi32>
  %both = arith.ori %low, %high : tensor<0x31xi32>
  %bytes = "qopt.cast"(%both) : (tensor<0x31xi32>) -> tensor<0x31xui8>
  return %bytes : tensor<0x31xui8>
}

// The maximum of nothing is -Inf, which quantizes to the lowest code.
// RUN: qopt-run %s --check --entry max_of_integers --size n=0
// RUN: qopt-run %s --check --entry max_of_integers --size n=5
#i8 = {format = "i8", block = array<i64: 0>}
func.func @max_of_integers(%q: tensor<?xi8, ["n"]>) -> tensor<1xi8> {
  %s = "qopt.splat"() {value = 0.5} : () -> tensor<1xf32>
  %x = "qopt.dequantize"(%q, %s) {quantizer = #i8} : (tensor<?xi8, ["n"]>, tensor<1xf32>) -> tensor<?xf32, ["n"]>
  %max = "qopt.reduce"(%x) {kind = "max", block = array<i64: 0>} : (tensor<?xf32, ["n"]>) -> tensor<1xf32>
  %back = "qopt.quantize"(%max, %s) {quantizer = #i8} : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xi8>
  return %back : tensor<1xi8>
}

// RUN: qopt-run %s --check --entry max_of_floats --size n=0
#e4m3 = {format = "e4m3", block = array<i64: 0>, saturate = true}
func.func @max_of_floats(%q: tensor<?xf8E4M3FN, ["n"]>) -> tensor<1xf8E4M3FN> {
  %s = "qopt.splat"() {value = 0.5} : () -> tensor<1xf32>
  %x = "qopt.dequantize"(%q, %s) {quantizer = #e4m3} : (tensor<?xf8E4M3FN, ["n"]>, tensor<1xf32>) -> tensor<?xf32, ["n"]>
  %max = "qopt.reduce"(%x) {kind = "max", block = array<i64: 0>} : (tensor<?xf32, ["n"]>) -> tensor<1xf32>
  %back = "qopt.quantize"(%max, %s) {quantizer = #e4m3} : (tensor<1xf32>, tensor<1xf32>) -> tensor<1xf8E4M3FN>
  return %back : tensor<1xf8E4M3FN>
}

// Equal counts do not make a bitcast between widths elementwise.
// RUN: qopt-run %s --check --entry widths
func.func @widths(%x: tensor<0x6xf32>) -> (tensor<0x2x12xui8>, tensor<0x2x6xi16>) {
  %split = "qopt.reshape"(%x) : (tensor<0x6xf32>) -> tensor<0x2x3xf32>
  %bytes = "qopt.bitcast"(%split) : (tensor<0x2x3xf32>) -> tensor<0x2x12xui8>
  %pairs = "qopt.bitcast"(%bytes) : (tensor<0x2x12xui8>) -> tensor<0x2x6xi16>
  return %bytes, %pairs : tensor<0x2x12xui8>, tensor<0x2x6xi16>
}

// Its count is static, but its shape is not, so it is no constant.
// RUN: qopt-run %s --check --entry dynamic_rows
func.func @dynamic_rows(%x: tensor<?xi8, ["m"]>) -> tensor<?x0xf32, ["m"]> {
  %steps = "qopt.iota"() {axis = 1} : () -> tensor<?x0xi64, ["m"]>
  %values = "qopt.cast"(%steps) : (tensor<?x0xi64, ["m"]>) -> tensor<?x0xf32, ["m"]>
  return %values : tensor<?x0xf32, ["m"]>
}

// RUN: qopt-run %s --check --entry max_of_magnitudes
func.func @max_of_magnitudes(%x: tensor<0xf32>) -> tensor<1xf32> {
  %magnitudes = math.absf %x : tensor<0xf32>
  %max = "qopt.reduce"(%magnitudes) {kind = "max", block = array<i64: 0>} : (tensor<0xf32>) -> tensor<1xf32>
  return %max : tensor<1xf32>
}

// RUN: qopt-run %s --check --entry max_of_dynamic_magnitudes --size n=0
func.func @max_of_dynamic_magnitudes(%x: tensor<2x?xf32, ["n"]>) -> tensor<2x1xf32> {
  %magnitudes = math.absf %x : tensor<2x?xf32, ["n"]>
  %max = "qopt.reduce"(%magnitudes) {kind = "max", block = array<i64: 1, 0>} : (tensor<2x?xf32, ["n"]>) -> tensor<2x1xf32>
  return %max : tensor<2x1xf32>
}
