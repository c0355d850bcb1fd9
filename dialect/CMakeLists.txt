qopt_component(dialect
  builder.c constant.c containers.c context.c dim.c function.c ir.c ops.c quantized.c shape.c)
qopt_embed(qopt_dialect qopt.irdl.mlir qopt_irdl_text)
