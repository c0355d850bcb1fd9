#include "bench/peers/native.h"

#include "runtime/exec/parallel.h"

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <stdlib.h>
#include <string.h>

enum { LINE = 64, PREFETCH_DISTANCE = 4096, INT4_GROUP = 32 };

static void touch_lines(void *data, int64_t begin, int64_t end) {
  for (const char *line = (char *)data + begin * LINE; begin < end; begin++, line += LINE) {
    __builtin_prefetch(line + PREFETCH_DISTANCE);
    (void)*(const volatile char *)line;
  }
}

void bench_read(void *data, int64_t bytes) {
  qopt_parallel_for(bytes / LINE, 1, touch_lines, data);
}

enum { INPUT, WEIGHT, SCALES, OUTPUT, NUM_ARGUMENTS };

struct bench_matmul {
  dnnl_engine_t engine;
  dnnl_stream_t stream;
  dnnl_primitive_desc_t description;
  dnnl_primitive_t primitive;
  dnnl_memory_desc_t layouts[NUM_ARGUMENTS]; ///< Of the caller's buffers.
  dnnl_memory_t memory[NUM_ARGUMENTS];
};

static dnnl_data_type_t parse_type(const char *name) {
  static const dnnl_data_type_t types[] = {dnnl_f32, dnnl_bf16, dnnl_u8, dnnl_s8, dnnl_s4};
  for (size_t i = 0; i < sizeof types / sizeof *types; i++)
    if (strcmp(dnnl_dt2str(types[i]), name) == 0)
      return types[i];
  return dnnl_data_type_undef;
}

static dnnl_memory_desc_t matrix(int64_t rows, int64_t columns, dnnl_data_type_t type,
                                 dnnl_format_tag_t layout) {
  dnnl_memory_desc_t result = NULL;
  dnnl_memory_desc_create_with_tag(&result, 2, (dnnl_dims_t){rows, columns}, type, layout);
  return result;
}

static bool create_primitive(bench_matmul *op, int64_t n, int64_t k, dnnl_data_type_t weight_type) {
  dnnl_memory_desc_t any_weight = matrix(k, n, weight_type, dnnl_format_tag_any);
  dnnl_primitive_attr_t attributes = NULL;
  bool failed =
      dnnl_primitive_attr_create(&attributes) ||
      (weight_type == dnnl_s4 &&
       dnnl_primitive_attr_set_scales(attributes, DNNL_ARG_WEIGHTS, 3, 2,
                                      (dnnl_dims_t){INT4_GROUP, 1}, dnnl_f32)) ||
      dnnl_matmul_primitive_desc_create(&op->description, op->engine, op->layouts[INPUT],
                                        any_weight, NULL, op->layouts[OUTPUT], attributes) ||
      dnnl_primitive_create(&op->primitive, op->description);
  dnnl_primitive_attr_destroy(attributes);
  dnnl_memory_desc_destroy(any_weight);
  return !failed;
}

/// Replaces the weight with a copy in the layout that oneDNN prefers.
static bool pack_weight(bench_matmul *op) {
  const_dnnl_memory_desc_t layout =
      dnnl_primitive_desc_query_md(op->description, dnnl_query_weights_md, 0);
  if (dnnl_memory_desc_equal(op->layouts[WEIGHT], layout))
    return true;
  dnnl_memory_t plain = op->memory[WEIGHT], packed = NULL;
  dnnl_primitive_desc_t description = NULL;
  dnnl_primitive_t reorder = NULL;
  bool failed =
      dnnl_memory_create(&packed, layout, op->engine, DNNL_MEMORY_ALLOCATE) ||
      dnnl_reorder_primitive_desc_create(&description, op->layouts[WEIGHT], op->engine, layout,
                                         op->engine, NULL) ||
      dnnl_primitive_create(&reorder, description) ||
      dnnl_primitive_execute(reorder, op->stream, 2,
                             (dnnl_exec_arg_t[]){{DNNL_ARG_FROM, plain}, {DNNL_ARG_TO, packed}});
  op->memory[WEIGHT] = packed;
  dnnl_primitive_destroy(reorder);
  dnnl_primitive_desc_destroy(description);
  dnnl_memory_destroy(plain);
  return !failed;
}

bench_matmul *bench_matmul_create(int64_t m, int64_t n, int64_t k, const char *input_type,
                                  const char *weight_type, void *const *buffers) {
  bench_matmul *op = calloc(1, sizeof *op);
  if (!op)
    return NULL;
  op->layouts[INPUT] = matrix(m, k, parse_type(input_type), dnnl_ab);
  op->layouts[WEIGHT] = matrix(k, n, parse_type(weight_type), dnnl_ab);
  op->layouts[SCALES] = matrix(k / INT4_GROUP, n, dnnl_f32, dnnl_ab);
  op->layouts[OUTPUT] = matrix(m, n, dnnl_f32, dnnl_ab);
  bool failed = dnnl_engine_create(&op->engine, dnnl_cpu, 0) ||
                dnnl_stream_create(&op->stream, op->engine, dnnl_stream_default_flags);
  for (int i = 0; i < NUM_ARGUMENTS && !failed; i++)
    failed = dnnl_memory_create(&op->memory[i], op->layouts[i], op->engine, buffers[i]);
  if (!failed && create_primitive(op, n, k, parse_type(weight_type)) && pack_weight(op))
    return op;
  bench_matmul_destroy(op);
  return NULL;
}

void bench_matmul_destroy(bench_matmul *op) {
  for (int i = 0; i < NUM_ARGUMENTS; i++) {
    dnnl_memory_destroy(op->memory[i]);
    dnnl_memory_desc_destroy(op->layouts[i]);
  }
  dnnl_primitive_destroy(op->primitive);
  dnnl_primitive_desc_destroy(op->description);
  dnnl_stream_destroy(op->stream);
  dnnl_engine_destroy(op->engine);
  free(op);
}

const char *bench_matmul_implementation(const bench_matmul *op) {
  const char *name = "";
  dnnl_primitive_desc_query(op->description, dnnl_query_impl_info_str, 0, &name);
  return name;
}

bool bench_matmul_run(const bench_matmul *op) {
  dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, op->memory[INPUT]},
                                 {DNNL_ARG_WEIGHTS, op->memory[WEIGHT]},
                                 {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, op->memory[SCALES]},
                                 {DNNL_ARG_DST, op->memory[OUTPUT]}};
  return !dnnl_primitive_execute(op->primitive, op->stream, NUM_ARGUMENTS, arguments) &&
         !dnnl_stream_wait(op->stream);
}
