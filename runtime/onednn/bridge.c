#include "runtime/onednn/primitive.h"
#include "runtime/status.h"

#include <dnnl_debug.h>
#include <pthread.h>
#include <string.h>

const qopt_onednn_bridge qopt_onednn = {
    .version = QOPT_ONEDNN_VERSION,
    .has_tiles = qopt_dnnl_has_tiles,
    .multiply_tile = qopt_dnnl_multiply_tile,
    .convolve = qopt_dnnl_convolve,
};

static dnnl_engine_t engine;

/// At the highest level there is no cap, so that oneDNN may use AMX.
static void follow_max_isa(void) {
  static const struct {
    const char *level;
    dnnl_cpu_isa_t isa;
  } caps[] = {{"portable", dnnl_cpu_isa_sse41},
              {"avx2", dnnl_cpu_isa_avx2},
              {"avx2-vnni", dnnl_cpu_isa_avx2_vnni},
              {"avx512", dnnl_cpu_isa_avx512_core},
              {"avx512-vnni", dnnl_cpu_isa_avx512_core_vnni}};
  const char *level;
  for (int i = 0; i < QOPT_COUNT(caps) && qopt_isa_in_use(&level) == QOPT_OK; i++)
    if (strcmp(level, caps[i].level) == 0)
      dnnl_set_max_cpu_isa(caps[i].isa);
}

static void create_engine(void) {
  follow_max_isa();
  dnnl_engine_create(&engine, dnnl_cpu, 0);
}

dnnl_engine_t qopt_dnnl_engine(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_engine);
  return engine;
}

qopt_status qopt_dnnl_check(dnnl_status_t status, const char *act) {
  if (status == dnnl_success)
    return QOPT_OK;
  return qopt_fail(status == dnnl_out_of_memory ? QOPT_OUT_OF_MEMORY : QOPT_UNSUPPORTED,
                   "oneDNN could not %s: %s", act, dnnl_status2str(status));
}

dnnl_status_t qopt_dnnl_create(dnnl_primitive_desc_t description, dnnl_primitive_t *primitive) {
  const char *name = NULL;
  dnnl_status_t status = dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &name);
  if (status == dnnl_success)
    status =
        strstr(name, "ref") ? dnnl_unimplemented : dnnl_primitive_create(primitive, description);
  dnnl_primitive_desc_destroy(description);
  return status;
}
