qopt_component(dialect
  access.c builder.c constant.c containers.c context.c convolution.c dim.c division.c function.c interface.c ir.c
  kernel.c library.c operand.c ops.c quantized.c shape.c
  equations.c experts.c formulas.c requirements.c routing.c
  attention.c verify_attention.c reference/attention.c
  verify.c verify_math.c verify_quantized.c
  reference/elementwise.c reference/evaluate.c reference/quantizers.c reference/sums.c
  reference/views.c reference/windows.c window.c)
qopt_embed(qopt_dialect qopt.irdl.mlir qopt_irdl_text)
