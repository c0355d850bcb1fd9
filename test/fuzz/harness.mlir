// The harness can fail. Without a fault these graphs all pass, as the `fuzz` test of CTest shows.

// RUN: not qopt-fuzz --count 96 --inject rounding | FileCheck %s --check-prefix=ROUNDING
// ROUNDING: seed {{[0-9]+}} mismatched:
// ROUNDING: passed, 1 mismatched, 0 refused, 0 crashed

// RUN: rm -rf %t && mkdir %t
// RUN: not qopt-fuzz --count 96 --inject fold --save %t | FileCheck %s --check-prefix=FOLD
// FOLD: seed {{[0-9]+}} mismatched:
// FOLD: passed, 1 mismatched, 0 refused, 0 crashed

// The failure shrinks to one argument and the two casts that the fold merged.
// RUN: cat %t/seed-*.mlir | FileCheck %s --check-prefix=SHRUNK
// SHRUNK:         func.func @main(%arg0: tensor<{{[^>]*}}>) ->
// SHRUNK-COUNT-2:   "qopt.cast"
// SHRUNK-NEXT:      return
