// RUN: qopt-opt %s --qopt-resolve-autocast | FileCheck %s --implicit-check-not=qopt.quantize
// RUN: qopt-compile %s --follow-autocast=block --emit=llvm -o - | FileCheck %s --check-prefix=BLOCK

// The hashes are stored in libraries, so they must never change.
// CHECK:         func.func @f(
// CHECK:         func.func @f.autocast.6f8c2f5344fc7e8c(
// CHECK-COUNT-2:   "qopt.quantize"{{.*}}"e4m3"
// CHECK:         func.func @f.autocast.0b6e6ca9f15f106c(
// CHECK:           "qopt.quantize"{{.*}}"i8"
// BLOCK: f.autocast.
module attributes {qopt.follows_autocast = [
    "mxfp8", {weight = {format = "i8", block = array<i64: 1, 0>, rule = "amax", divisor = 127.0}}]} {
  func.func @f(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
    %0 = "qopt.matmul"(%x, %x) : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
    "qopt.autocast_enter"() {disabled} : () -> ()
    %1 = "qopt.matmul"(%0, %x) : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
    "qopt.autocast_exit"() : () -> ()
    return %1 : tensor<64x64xf32>
  }
}
