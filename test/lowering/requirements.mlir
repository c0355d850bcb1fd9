// A call checks what its function requires of the sizes.

// RUN: qopt-run %s --size n=4 --check
// RUN: not qopt-run %s --size n=9 2>&1 | FileCheck %s --check-prefix=LONG
// RUN: not qopt-run %s --size n=9 --reference 2>&1 | FileCheck %s --check-prefix=LONG
// RUN: not qopt-run %s --size n=1 2>&1 | FileCheck %s --check-prefix=ONE
// RUN: not qopt-run %s --size n=1 --reference 2>&1 | FileCheck %s --check-prefix=ONE
// RUN: sed 's/-n+8/-m+8/' %s | not qopt-opt - 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// LONG: at most 8 rows
// ONE: not for one row
// UNKNOWN: uses the size 'm', which no argument's shape gives
func.func @main(%x: tensor<?xf32, ["n"]>) -> tensor<?xf32, ["n"]> attributes {qopt.requires = [
    {size = "-n+8", text = "at most 8 rows"},
    {size = "n-1", nonzero, assumed, text = "not for one row"}]} {
  %y = arith.negf %x : tensor<?xf32, ["n"]>
  return %y : tensor<?xf32, ["n"]>
}
