// A matmul tile as a oneDNN matmul. A decoded strip is already in oneDNN's blocked weight layout.
#include "runtime/onednn/primitive.h"
#include "runtime/status.h"

#include <pthread.h>

int omp_get_max_threads(void);
void omp_set_num_threads(int count);

enum { OPERANDS = 3, CACHED_SHAPES = 16 };

typedef struct multiplier {
  qopt_onednn_tile shape;
  dnnl_primitive_t primitive; ///< NULL in an unused entry.
  dnnl_exec_arg_t arguments[OPERANDS];
} multiplier;

/// A primitive may only run on one thread at a time, so each thread has its own.
typedef struct cache {
  dnnl_stream_t stream;
  multiplier entries[CACHED_SHAPES];
  int oldest;
} cache;

static void destroy_multiplier(multiplier *entry) {
  dnnl_primitive_destroy(entry->primitive);
  for (int i = 0; i < OPERANDS; i++)
    dnnl_memory_destroy(entry->arguments[i].memory);
  *entry = (multiplier){0};
}

static dnnl_status_t describe_operands(const qopt_onednn_tile *tile, dnnl_memory_desc_t *layouts) {
  bool is_integer = tile->is_integer;
  int64_t per_step = is_integer ? 4 : 2, k = tile->steps * per_step;
  dnnl_status_t status = dnnl_memory_desc_create_with_strides(
      &layouts[0], 2, (dnnl_dims_t){tile->rows, k}, is_integer ? dnnl_u8 : dnnl_bf16,
      (dnnl_dims_t){tile->a_row_bytes / 4 * per_step, 1});
  if (status == dnnl_success)
    status = dnnl_memory_desc_create_with_tag(&layouts[1], 2, (dnnl_dims_t){k, QOPT_ONEDNN_COLUMNS},
                                              is_integer ? dnnl_s8 : dnnl_bf16,
                                              is_integer ? dnnl_BA16a64b4a : dnnl_BA16a64b2a);
  if (status == dnnl_success)
    status = dnnl_memory_desc_create_with_tag(&layouts[2], 2,
                                              (dnnl_dims_t){tile->rows, QOPT_ONEDNN_COLUMNS},
                                              is_integer ? dnnl_s32 : dnnl_f32, dnnl_ab);
  return status;
}

static dnnl_status_t create_primitive(const dnnl_memory_desc_t *layouts,
                                      dnnl_primitive_t *primitive) {
  dnnl_post_ops_t sum = NULL;
  dnnl_primitive_attr_t attributes = NULL;
  dnnl_primitive_desc_t description = NULL;
  dnnl_status_t status = dnnl_post_ops_create(&sum);
  if (status == dnnl_success)
    status = dnnl_post_ops_append_sum(sum, 1, 0, dnnl_data_type_undef);
  if (status == dnnl_success)
    status = dnnl_primitive_attr_create(&attributes);
  if (status == dnnl_success)
    status = dnnl_primitive_attr_set_post_ops(attributes, sum);
  if (status == dnnl_success)
    status = dnnl_matmul_primitive_desc_create(&description, qopt_dnnl_engine(), layouts[0],
                                               layouts[1], NULL, layouts[2], attributes);
  if (status == dnnl_success)
    status = qopt_dnnl_create(description, primitive);
  dnnl_primitive_attr_destroy(attributes);
  dnnl_post_ops_destroy(sum);
  return status;
}

static dnnl_status_t create_multiplier(const qopt_onednn_tile *tile, multiplier *entry) {
  *entry = (multiplier){*tile, NULL, {{DNNL_ARG_SRC}, {DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST}}};
  dnnl_memory_desc_t layouts[OPERANDS] = {0};
  dnnl_status_t status = describe_operands(tile, layouts);
  if (status == dnnl_success)
    status = create_primitive(layouts, &entry->primitive);
  for (int i = 0; i < OPERANDS; i++) {
    if (status == dnnl_success)
      status = dnnl_memory_create(&entry->arguments[i].memory, layouts[i], qopt_dnnl_engine(),
                                  DNNL_MEMORY_NONE);
    dnnl_memory_desc_destroy(layouts[i]);
  }
  if (status != dnnl_success)
    destroy_multiplier(entry);
  return status;
}

bool qopt_dnnl_has_tiles(bool is_integer) {
  qopt_onednn_tile tile = {.is_integer = is_integer, .rows = 64, .steps = 128, .a_row_bytes = 512};
  multiplier entry;
  bool has_tiles = create_multiplier(&tile, &entry) == dnnl_success;
  destroy_multiplier(&entry);
  return has_tiles;
}

static pthread_key_t thread_end;

static void destroy_cache(void *data) {
  cache *own = data;
  for (int i = 0; i < CACHED_SHAPES; i++)
    destroy_multiplier(&own->entries[i]);
  dnnl_stream_destroy(own->stream);
  own->stream = NULL;
}

static void create_key(void) {
  pthread_key_create(&thread_end, destroy_cache);
}

static dnnl_status_t find_multiplier(cache *own, const qopt_onednn_tile *tile, multiplier **found) {
  for (int i = 0; i < CACHED_SHAPES; i++) {
    *found = &own->entries[i];
    const qopt_onednn_tile *shape = &own->entries[i].shape;
    if (own->entries[i].primitive && shape->is_integer == tile->is_integer &&
        shape->rows == tile->rows && shape->steps == tile->steps &&
        shape->a_row_bytes == tile->a_row_bytes)
      return dnnl_success;
  }
  *found = &own->entries[own->oldest];
  own->oldest = (own->oldest + 1) % CACHED_SHAPES;
  destroy_multiplier(*found);
  return create_multiplier(tile, *found);
}

static dnnl_status_t multiply(const qopt_onednn_tile *tile) {
  static _Thread_local cache own;
  dnnl_status_t status = dnnl_success;
  if (!own.stream) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    pthread_setspecific(thread_end, &own);
    status = dnnl_stream_create(&own.stream, qopt_dnnl_engine(), dnnl_stream_default_flags);
  }
  multiplier *entry = NULL;
  if (status == dnnl_success)
    status = find_multiplier(&own, tile, &entry);
  void *buffers[OPERANDS] = {(void *)tile->a, (void *)tile->w, tile->totals};
  for (int i = 0; i < OPERANDS && status == dnnl_success; i++)
    status = dnnl_memory_set_data_handle(entry->arguments[i].memory, buffers[i]);
  if (status == dnnl_success)
    status = dnnl_primitive_execute(entry->primitive, own.stream, OPERANDS, entry->arguments);
  return status == dnnl_success ? dnnl_stream_wait(own.stream) : status;
}

qopt_status qopt_dnnl_multiply_tile(const qopt_onednn_tile *tile) {
  int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  dnnl_status_t status = multiply(tile);
  omp_set_num_threads(threads);
  return qopt_dnnl_check(status, "multiply a tile");
}
