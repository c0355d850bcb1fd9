// 0 * Inf is a NaN whose sign bit is set, although neither factor's is.
// RUN: qopt-run %s --check
// RUN: qopt-run %s --check --cpu portable
func.func @main(%mask: tensor<32xi1>) -> (tensor<32xf8E4M3FN>, tensor<32xf16>, tensor<1xf32>) {
  %x = "qopt.cast"(%mask) : (tensor<32xi1>) -> tensor<32xf32>
  %inf = "qopt.splat"() {value = 0x7FF0000000000000 : f64} : () -> tensor<32xf32>
  %y = arith.mulf %x, %inf : tensor<32xf32>
  %codes = "qopt.cast"(%y) : (tensor<32xf32>) -> tensor<32xf8E4M3FN>
  %half = "qopt.cast"(%y) : (tensor<32xf32>) -> tensor<32xf16>
  %amax = "qopt.reduce"(%y) {kind = "absmax", block = array<i64: 0>} : (tensor<32xf32>) -> tensor<1xf32>
  return %codes, %half, %amax : tensor<32xf8E4M3FN>, tensor<32xf16>, tensor<1xf32>
}
