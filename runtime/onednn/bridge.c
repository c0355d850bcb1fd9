#include "runtime/onednn/primitive.h"
#include "runtime/status.h"

#include <dnnl_debug.h>
#include <pthread.h>
#include <string.h>

const qopt_onednn_bridge qopt_onednn = {
    .version = QOPT_ONEDNN_VERSION,
    .has_tiles = qopt_dnnl_has_tiles,
    .multiply_tile = qopt_dnnl_multiply_tile,
};

static dnnl_engine_t engine;

static void create_engine(void) {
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
