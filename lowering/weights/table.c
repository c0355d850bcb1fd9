#include "lowering/weights/table.h"

#include "dialect/access.h"
#include "dialect/constant.h"
#include "runtime/kernels/experts/experts.h"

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

/// Returns false after emitting an error.
static bool describe_part(qopt_context *context, MlirOperation op, size_t offset,
                          qopt_weight_part *part) {
  MlirValue whole = qopt_result(op);
  *part = (qopt_weight_part){qopt_format_of(whole), qopt_count_of(whole), offset,
                             qopt_attr(op, "value")};
  if (qopt_kind(op) == QOPT_OP_CONSTANT)
    return (part->data = qopt_constant_data(context, op));
  part->code = qopt_splat_code(op);
  return true;
}

static qopt_label identify(MlirOperation op) {
  return qopt_labelf("%p%p", qopt_attr(op, "value").ptr, mlirValueGetType(qopt_result(op)).ptr);
}

static int add_weight(qopt_weight_table *table, const char *key, const qopt_weight *weight) {
  if (!table->places)
    sh_new_strdup(table->places);
  int place = (int)arrlen(table->weights);
  arrput(table->weights, *weight);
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
  qopt_weight weight = {.location = mlirOperationGetLocation(constant)};
  if (!describe_part(table->context, constant, 0, &weight.parts[0]))
    return -1;
  weight.bytes = qopt_part_bytes(&weight.parts[0]);
  return add_weight(table, key.text, &weight);
}

/// For a linear or experts, only the matmul of `conv` counts.
static int place_packed(qopt_weight_table *table, MlirOperation op, const qopt_conv *conv,
                        qopt_quantized weight, qopt_layout layout) {
  MlirValue parts[] = {weight.codes, weight.scale, weight.zero_point};
  MlirOperation sources[3] = {0};
  size_t offsets[3] = {0};
  qopt_label key =
      qopt_labelf("%zx %zx", stbds_hash_bytes((void *)conv, sizeof *conv, 0),
                  stbds_hash_bytes(layout.strides, layout.shape.rank * sizeof *layout.strides, 0));
  bool is_experts = qopt_kind(op) == QOPT_OP_EXPERTS;
  qopt_batch_axis experts = is_experts ? qopt_experts_axis(weight) : (qopt_batch_axis){0};
  key = qopt_labelf("%s %zx", key.text, stbds_hash_bytes(&experts, sizeof experts, 0));
  for (int i = 0; i < 3 && qopt_present(parts[i]); i++) {
    sources[i] = find_source(parts[i], &offsets[i]);
    key = qopt_labelf("%s %s+%zu", key.text, identify(sources[i]).text, offsets[i]);
  }
  int place = find_weight(table, key.text);
  if (place >= 0)
    return place;

  qopt_weight packed = {.bytes = qopt_matmul_packed_bytes(&conv->matmul),
                        .form = qopt_kind(op) == QOPT_OP_CONV ? QOPT_WEIGHT_FILTERS
                                                              : QOPT_WEIGHT_MATRIX,
                        .conv = *conv,
                        .location = mlirOperationGetLocation(op)};
  if (is_experts) {
    packed.form = QOPT_WEIGHT_EXPERTS;
    packed.experts = experts;
    packed.bytes = qopt_experts_packed_bytes(&conv->matmul, experts.length);
  }
  memcpy(packed.strides, layout.strides, sizeof packed.strides);
  for (int i = 0; i < 3 && qopt_present(parts[i]); i++)
    if (!describe_part(table->context, sources[i], offsets[i], &packed.parts[i]))
      return -1;
  return add_weight(table, key.text, &packed);
}

int qopt_place_packed(qopt_weight_table *table, MlirOperation linear, const qopt_matmul *matmul,
                      qopt_quantized weight) {
  return place_packed(table, linear, &(qopt_conv){*matmul}, weight, qopt_layout_of(weight.codes));
}

int qopt_place_filters(qopt_weight_table *table, MlirOperation op, const qopt_conv *conv,
                       qopt_quantized weight) {
  return place_packed(table, op, conv, weight, qopt_image_layout(weight.codes));
}

void qopt_weight_table_free(qopt_weight_table *table) {
  arrfree(table->weights);
  shfree(table->places);
}
