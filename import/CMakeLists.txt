# Keep mlir.c in this list.
qopt_component(import mlir.c)
