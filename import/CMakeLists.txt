qopt_component(import mlir.c source.c
  aten/activations.c aten/arithmetic.c aten/assembly.c aten/creation.c aten/eager.c aten/graph.c
  aten/gradients.c
  aten/indexing.c aten/matmul.c aten/node.c aten/operators.c aten/predicates.c aten/pt2.c
  aten/qparams.c aten/quantize.c aten/reductions.c aten/schema.c aten/tensor.c aten/views.c
  aten/descriptors.c aten/attention.c aten/walk.c aten/windows.c aten/conditions.c aten/positions.c
  aten/complex.c aten/counts.c aten/grouped.c aten/routing.c)
add_subdirectory(onnx)
