// RUN: qopt-compile %s --gpu=sm_90 -o %t.so

// RUN: rm -rf %t.broken && mkdir %t.broken && touch %t.broken/libcuda.so.1
// RUN: env LD_LIBRARY_PATH=%t.broken not qopt-run %t.so 2>&1 | FileCheck %s --check-prefix=DRIVER
// DRIVER: no NVIDIA driver is installed: {{.*}}libcuda.so.1

// RUN: %standin STANDIN_GPUS= not qopt-run %t.so 2>&1 | FileCheck %s --check-prefix=NONE
// NONE: the NVIDIA driver cannot start

// RUN: %standin STANDIN_GPUS=75 not qopt-run %t.so 2>&1 | FileCheck %s --check-prefix=OLD
// RUN: %standin STANDIN_GPUS=75 not qopt-run %s --gpu=native 2>&1 | FileCheck %s --check-prefix=OLD
// OLD: GPU 0 ({{.*}}) is sm_75, but qopt needs sm_80 or later

// RUN: %standin STANDIN_GPUS=86 not qopt-run %t.so 2>&1 | FileCheck %s --check-prefix=OTHER
// OTHER: compiled for sm_90, which GPU 0 cannot run; recompile it with --gpu=sm_80

// RUN: not qopt-compile %s --gpu=sm_70 -o %t.so 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: 'sm_70' is not one of the GPUs sm_80, sm_89, sm_90, sm_100 and native

// RUN: not qopt-compile %s --emit=ptx -o - 2>&1 | FileCheck %s --check-prefix=PTX
// PTX: only a program compiled for a GPU has PTX

// RUN: not qopt-compile %S/../lowering/integer_sum.mlir --gpu=sm_90 -o %t.so \
// RUN:   --disable-rewrite=fold-constants 2>&1 | FileCheck %s --check-prefix=PRODUCT
// PRODUCT: integer_sum.mlir:{{[0-9]+}}:{{.*}} qopt has no GPU kernel for products

// RUN: %standin not qopt-run %t.so 2>&1 | FileCheck %s --check-prefix=INDEX
func.func @main(%x: tensor<4xf32>) -> tensor<5xf32> {
  %indices = "qopt.iota"() {axis = 0} : () -> tensor<5xi64>
  // INDEX-DAG: errors.mlir:[[#@LINE+2]]
  // INDEX-DAG: an index is not in [0, 4)
  %y = "qopt.gather"(%x, %indices) {axis = 0} : (tensor<4xf32>, tensor<5xi64>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}
