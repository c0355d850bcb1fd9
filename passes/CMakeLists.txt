qopt_component(passes
  cleanup.c expand.c
  fuse/cluster.c fuse/fuse.c fuse/outline.c fuse/prepare.c)
