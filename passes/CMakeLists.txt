qopt_component(passes
  autocast.c cleanup.c concat_linears.c expand.c fold.c fold_constants.c linears.c match.c normalize.c
  pattern_passes.c raise_bits.c raise_codes.c raise_scales.c rewrite.c sink.c views.c
  audit.c channels_last.c error_probes.c windows.c
  export/decompose.c export/export.c export/scalar.c export/structured.c
  upstream/arithmetic.c upstream/contraction.c upstream/factors.c upstream/import.c
  upstream/inline.c upstream/linalg.c upstream/quant.c upstream/reduction.c upstream/sizes.c
  upstream/tensor.c upstream/window.c
  attention.c raise_attention.c
  arrange_experts.c experts.c pick_rows.c rows.c
  fuse/cluster.c fuse/epilogue.c fuse/fuse.c fuse/groups.c fuse/join.c
  fuse/outline.c fuse/prepare.c fuse/swizzle.c)
foreach(patterns attention experts fold linears normalize raise_bits raise_codes raise_scales sink)
  qopt_embed_pdll(qopt_passes ${patterns})
endforeach()
