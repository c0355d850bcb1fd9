#include "lowering/weights.h"

#include "dialect/access.h"
#include "dialect/constant.h"
#include "runtime/memory.h"

#include <stdlib.h>
#include <string.h>

/// The op whose data `value` reads, and how many bytes into it.
static MlirOperation find_source(MlirValue value, size_t *offset) {
  qopt_layout layout = qopt_layout_of(value);
  MlirOperation op = qopt_producer(layout.base);
  if (!qopt_dim_is_static(layout.offset) || !qopt_has_static_shape(value) ||
      !qopt_has_static_shape(layout.base))
    return QOPT_NO_OP;
  *offset += qopt_format_bytes(qopt_format_of(value), layout.offset);
  return qopt_kind(op) == QOPT_OP_BITCAST ? find_source(qopt_operand(op, 0), offset) : op;
}

bool qopt_is_constant_data(MlirValue value) {
  qopt_op_kind kind = qopt_kind(find_source(value, &(size_t){0}));
  return kind == QOPT_OP_CONSTANT || kind == QOPT_OP_SPLAT;
}

bool qopt_has_constant_weights(qopt_quantized weight) {
  return qopt_is_constant_data(weight.codes) &&
         (!qopt_present(weight.scale) || qopt_is_constant_data(weight.scale)) &&
         (!qopt_present(weight.zero_point) || qopt_is_constant_data(weight.zero_point));
}

static size_t bytes_of(MlirValue value) {
  return qopt_format_bytes(qopt_format_of(value), qopt_count_of(value));
}

static void *allocate(MlirOperation op, size_t bytes) {
  void *data = qopt_allocate(bytes);
  if (!data)
    qopt_op_error(op, "%s", qopt_last_error());
  return data;
}

/// A splat's elements are made for the occasion, and `*made` is then the caller's to free.
static const void *data_of(qopt_context *context, MlirOperation op, void **made) {
  if (qopt_kind(op) == QOPT_OP_CONSTANT)
    return qopt_constant_data(context, op);
  MlirValue value = qopt_result(op);
  qopt_format format = qopt_format_of(value);
  uint64_t code = qopt_splat_code(op);
  *made = allocate(op, bytes_of(value));
  if (*made)
    memset(*made, 0, bytes_of(value));
  for (int64_t i = 0, count = qopt_count_of(value); *made && code && i < count; i++)
    qopt_code_store(format, *made, i, code);
  return *made;
}

static qopt_label identify(MlirOperation op) {
  return qopt_labelf("%p%p", qopt_attr(op, "value").ptr, mlirValueGetType(qopt_result(op)).ptr);
}

static int add_weight(qopt_weight_table *table, const char *key, const void *data, size_t bytes) {
  if (!table->places)
    sh_new_strdup(table->places);
  int place = (int)arrlen(table->lowered->weights);
  arrput(table->lowered->weights, ((qopt_weight){data, bytes}));
  shput(table->places, key, place);
  return place;
}

static int find_weight(qopt_weight_table *table, const char *key) {
  ptrdiff_t index = table->places ? shgeti(table->places, key) : -1;
  return index < 0 ? -1 : table->places[index].value;
}

int qopt_place_constant(qopt_weight_table *table, MlirOperation constant) {
  qopt_label key = identify(constant);
  int place = find_weight(table, key.text);
  if (place >= 0)
    return place;
  void *made = NULL;
  const void *data = data_of(table->context, constant, &made);
  qopt_context_own(table->context, made, free);
  return data ? add_weight(table, key.text, data, bytes_of(qopt_result(constant))) : -1;
}

/// For a linear, only the matmul of `conv` counts.
static qopt_status pack(MlirOperation op, const qopt_conv *conv, const qopt_dim *strides,
                        const char *const data[3], void *packed) {
  if (qopt_kind(op) == QOPT_OP_LINEAR)
    return qopt_matmul_pack(&conv->matmul,
                            &(qopt_matmul_data){data[0], strides[0], strides[1], data[1], data[2]},
                            packed);
  qopt_conv_data filters = {data[0], {0}, data[1], data[2]};
  memcpy(filters.strides, strides, sizeof filters.strides);
  return qopt_conv_pack(conv, &filters, packed);
}

static int place_packed(qopt_weight_table *table, MlirOperation op, const qopt_conv *conv,
                        qopt_quantized weight, qopt_layout layout) {
  MlirValue parts[] = {weight.codes, weight.scale, weight.zero_point};
  MlirOperation sources[3] = {0};
  size_t offsets[3] = {0};
  qopt_label key =
      qopt_labelf("%zx %zx", stbds_hash_bytes((void *)conv, sizeof *conv, 0),
                  stbds_hash_bytes(layout.strides, layout.shape.rank * sizeof *layout.strides, 0));
  for (int i = 0; i < 3 && qopt_present(parts[i]); i++) {
    sources[i] = find_source(parts[i], &offsets[i]);
    key = qopt_labelf("%s %s+%zu", key.text, identify(sources[i]).text, offsets[i]);
  }
  int place = find_weight(table, key.text);
  if (place >= 0)
    return place;

  const char *data[3] = {0};
  void *made[3] = {0};
  bool ok = true;
  for (int i = 0; ok && i < 3 && qopt_present(parts[i]); i++) {
    data[i] = data_of(table->context, sources[i], &made[i]);
    ok = data[i];
    data[i] = ok ? data[i] + offsets[i] : NULL;
  }
  size_t bytes = qopt_matmul_packed_bytes(&conv->matmul);
  void *packed = ok ? qopt_context_own(table->context, allocate(op, bytes), free) : NULL;
  if (packed && pack(op, conv, layout.strides, data, packed) != QOPT_OK)
    ok = qopt_op_error(op, "cannot pack its weights: %s", qopt_last_error());
  for (int i = 0; i < 3; i++)
    free(made[i]);
  return ok && packed ? add_weight(table, key.text, packed, bytes) : -1;
}

int qopt_place_packed(qopt_weight_table *table, MlirOperation linear, const qopt_matmul *matmul,
                      qopt_quantized weight) {
  return place_packed(table, linear, &(qopt_conv){*matmul}, weight, qopt_layout_of(weight.codes));
}

int qopt_place_filters(qopt_weight_table *table, MlirOperation op, const qopt_conv *conv,
                       qopt_quantized weight) {
  return place_packed(table, op, conv, weight, qopt_image_layout(weight.codes));
}

void qopt_discard_unplaced(qopt_weight_table *table, MlirOperation module) {
  QOPT_EACH_FUNCTION(function, module)
    QOPT_EACH_OP(op, qopt_body(function))
      if (qopt_kind(op) == QOPT_OP_CONSTANT && find_weight(table, identify(op).text) < 0)
        qopt_constant_discard(table->context, op);
}
