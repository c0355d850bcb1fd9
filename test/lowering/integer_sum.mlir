// RUN: qopt-run %s --reference | FileCheck %s
// RUN: qopt-run %s --disable-rewrite=fold-constants,fold-splats | FileCheck %s

// The sum needs 17 bits.
// CHECK:      out0:
// CHECK-NEXT: {{^}}  64770{{$}}
func.func @no_int16_saturation() -> tensor<1x1xi32> {
  %a = "qopt.splat"() {value = 255} : () -> tensor<1x2xui8>
  %b = "qopt.splat"() {value = 127} : () -> tensor<2x1xi8>
  %y = "qopt.matmul"(%a, %b) : (tensor<1x2xui8>, tensor<2x1xi8>) -> tensor<1x1xi32>
  return %y : tensor<1x1xi32>
}
