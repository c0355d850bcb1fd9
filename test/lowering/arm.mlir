// RUN: qopt-compile %s --emit=asm --cpu=neoverse-v1 -o - | FileCheck %s
// RUN: qopt-compile %s --emit=llvm --cpu=armv8-a -o - | FileCheck %s --check-prefix=IR --implicit-check-not=llvm.masked
// RUN: qopt-compile %s --cpu=apple-m1 -o %t.so --report=%t.json
// RUN: FileCheck %s --check-prefix=REPORT < %t.json
// RUN: llvm-readelf -h -d %t.so | FileCheck %s --check-prefix=ELF

// Two whole vectors and a tail of three elements, which is one more vector instruction.
// CHECK-LABEL: fixed_kernel0.rows:
// CHECK-COUNT-3: fsqrt v{{[0-9]+}}.4s
// CHECK-NOT: fsqrt
// CHECK: ret
func.func @fixed(%x: tensor<11xf32>) -> tensor<11xf32> {
  %y = math.sqrt %x : tensor<11xf32>
  return %y : tensor<11xf32>
}

// The tail of a dynamic length has no scalar arithmetic, and no branch for each lane.
// CHECK-LABEL: dynamic_kernel1.rows:
// CHECK-NOT: {{frintn s|tb(n?)z}}
// CHECK: frintn v{{[0-9]+}}.4s
// CHECK-NOT: {{frintn s|tb(n?)z}}
// CHECK: bl memcpy
// CHECK-NOT: {{frintn s|tb(n?)z}}
// CHECK: frintn v{{[0-9]+}}.4s
// CHECK-NOT: {{frintn s|tb(n?)z}}
// CHECK: bl memcpy
func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = math.roundeven %x : tensor<?xf32>
  return %y : tensor<?xf32>
}

// The report names the kernels of that CPU, and not of this one.
// REPORT: "impl": "f32.dot-f32.neon.tile
func.func @product(%x: tensor<8x64xf32>, %w: tensor<64x8xf32>) -> tensor<8x8xf32> {
  %y = "qopt.matmul"(%x, %w) : (tensor<8x64xf32>, tensor<64x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// IR: target triple = "aarch64-unknown-linux-gnu"
// ELF: Machine: AArch64
// ELF: (NEEDED) Shared library: [libqopt_runtime.so.1]
