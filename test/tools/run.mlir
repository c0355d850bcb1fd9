// RUN: qopt-run %s --reference | FileCheck %s
// CHECK:      steps: i64[2, 3]
// CHECK-NEXT:   0, 1, 2
// CHECK-NEXT:   0, 1, 2
// CHECK-NEXT: out1: f32[4]
// CHECK-NEXT:   0.1, 448, -inf, 0.3333333{{4$}}
func.func @small() -> (tensor<2x3xi64> {qopt.name = "steps"}, tensor<4xf32>) {
  %steps = "qopt.iota"() {axis = 1} : () -> tensor<2x3xi64>
  %values = arith.constant dense<[0.1, 448.0, 0xFF800000, 0x3EAAAAAB]> : tensor<4xf32>
  return %steps, %values : tensor<2x3xi64>, tensor<4xf32>
}

// RUN: qopt-run %s --reference --entry large | FileCheck %s --check-prefix=LARGE
// LARGE:      out0: f32[1000]
// LARGE-NEXT:   0, 1, 2, 3, 4, 5, 6, 7, ...
// LARGE-NEXT:   min 0, max 999, mean 499.5, 0 not finite

// RUN: qopt-run %s --reference --entry large --bench --threads 1 | FileCheck %s --check-prefix=BENCH
// BENCH: median {{.*}} us, {{.*}} calls, 1 thread
func.func @large() -> tensor<1000xf32> {
  %steps = "qopt.iota"() {axis = 0} : () -> tensor<1000xi64>
  %values = "qopt.cast"(%steps) : (tensor<1000xi64>) -> tensor<1000xf32>
  return %values : tensor<1000xf32>
}

// RUN: not qopt-run %s --reference --entry absent 2>&1 | FileCheck %s --check-prefix=ABSENT
// ABSENT: no entry named 'absent'
