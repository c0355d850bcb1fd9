#include "dialect/quantized.h"

#include <math.h>
#include <string.h>

// ---- The attribute ----

static MlirAttribute field_attr(MlirContext mlir, const qopt_quantizer_field *field,
                                const void *value) {
  const qopt_block *block = value;
  switch (field->kind) {
  case QOPT_FIELD_BOOL:
    return mlirBoolAttrGet(mlir, *(const bool *)value);
  case QOPT_FIELD_INTEGER:
    return qopt_int_attr(mlir, *(const int64_t *)value);
  case QOPT_FIELD_REAL:
    return qopt_real_attr(mlir, *(const double *)value);
  case QOPT_FIELD_FORMAT:
    return qopt_string_attr(mlir, qopt_format_name(*(const qopt_format *)value));
  case QOPT_FIELD_CHOICE:
    return qopt_string_attr(mlir, field->choices[*(const int *)value]);
  case QOPT_FIELD_BLOCK:
    return mlirDenseI64ArrayGet(mlir, block->rank, block->size);
  }
  return mlirAttributeGetNull();
}

MlirAttribute qopt_quantizer_attr(MlirContext mlir, const qopt_quantizer *quantizer) {
  qopt_quantizer defaults = qopt_quantizer_defaults();
  MlirNamedAttribute *entries = NULL;
  for (const qopt_quantizer_field *field = qopt_quantizer_fields(); field->name; field++)
    if (field->kind == QOPT_FIELD_BLOCK || !qopt_quantizer_field_equal(field, quantizer, &defaults))
      arrput(entries, qopt_named(field->name,
                                 field_attr(mlir, field, (const char *)quantizer + field->offset)));
  MlirAttribute attr = mlirDictionaryAttrGet(mlir, arrlen(entries), entries);
  arrfree(entries);
  return attr;
}

/// Returns what the field should have been, or an empty label.
static qopt_label read_field(const qopt_quantizer_field *field, MlirAttribute attr, void *value) {
  qopt_label fine = {""}, choices = {""};
  qopt_block *block = value;
  switch (field->kind) {
  case QOPT_FIELD_BOOL:
    *(bool *)value = qopt_as_int(attr, 0);
    return mlirAttributeIsABool(attr) ? fine : qopt_labelf("true or false");
  case QOPT_FIELD_INTEGER:
    *(int64_t *)value = qopt_as_int(attr, 0);
    return mlirAttributeIsAInteger(attr) ? fine : qopt_labelf("an integer");
  case QOPT_FIELD_REAL:
    *(double *)value = qopt_as_real(attr, NAN);
    return isnan(*(double *)value) ? qopt_labelf("a number") : fine;
  case QOPT_FIELD_FORMAT:
    *(qopt_format *)value = qopt_format_from_name(qopt_as_string(attr, ""));
    return *(qopt_format *)value ? fine : qopt_labelf("the name of a format, such as \"e4m3\"");
  case QOPT_FIELD_BLOCK:
    block->rank = qopt_as_ints(attr, block->size, QOPT_MAX_RANK);
    return block->rank < 0 ? qopt_labelf("an array<i64> with one size for each axis") : fine;
  case QOPT_FIELD_CHOICE:
    for (int i = 0; field->choices[i]; i++) {
      if (strcmp(field->choices[i], qopt_as_string(attr, "")) == 0) {
        *(int *)value = i;
        return fine;
      }
      choices = qopt_labelf("%s%s%s", choices.text, i ? ", " : "one of ", field->choices[i]);
    }
  }
  return choices;
}

bool qopt_quantizer_from_attr(MlirAttribute attr, qopt_quantizer *quantizer, qopt_label *problem) {
  *quantizer = qopt_quantizer_defaults();
  if (!qopt_present(attr) || !mlirAttributeIsADictionary(attr)) {
    *problem = qopt_labelf("must be a dictionary");
    return false;
  }
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(attr); i++) {
    MlirNamedAttribute entry = mlirDictionaryAttrGetElement(attr, i);
    const char *name = mlirIdentifierStr(entry.name).data;
    const qopt_quantizer_field *field = qopt_quantizer_fields();
    while (field->name && strcmp(field->name, name) != 0)
      field++;
    if (!field->name) {
      *problem = qopt_labelf("has no field '%s'", name);
      return false;
    }
    qopt_label expected = read_field(field, entry.attribute, (char *)quantizer + field->offset);
    if (expected.text[0]) {
      *problem = qopt_labelf("field '%s' must be %s", name, expected.text);
      return false;
    }
  }
  if (!quantizer->format)
    *problem = qopt_labelf("needs the field 'format'");
  return quantizer->format;
}

qopt_quantizer qopt_quantizer_for(qopt_format format, qopt_block block) {
  qopt_quantizer quantizer = qopt_quantizer_defaults();
  quantizer.format = format;
  quantizer.block = block;
  return quantizer;
}

// ---- Reading ops ----

const char *qopt_quantizer_attr_name(MlirOperation op, qopt_role role) {
  switch (qopt_kind(op)) {
  case QOPT_OP_REQUANTIZE:
    return role == QOPT_ROLE_FIRST ? "from" : "to";
  case QOPT_OP_QUANTIZE:
  case QOPT_OP_DEQUANTIZE:
  case QOPT_OP_SCALE:
  case QOPT_OP_EMBEDDING_BAG:
    return "quantizer";
  default:
    return role == QOPT_ROLE_FIRST ? "input_quantizer" : "weight_quantizer";
  }
}

qopt_quantizer qopt_quantizer_of(MlirOperation op) {
  return qopt_quantized_of(op, QOPT_ROLE_FIRST).quantizer;
}

qopt_quantized qopt_quantized_of(MlirOperation op, qopt_role role) {
  qopt_op_kind kind = qopt_kind(op);
  bool requantizes = kind == QOPT_OP_REQUANTIZE && role == QOPT_ROLE_SECOND;
  int slot = requantizes ? 2 : 3 * (int)role;
  qopt_quantized found = {kind == QOPT_OP_QUANTIZE || requantizes ? qopt_result(op)
                                                                  : qopt_optional_operand(op, slot),
                          qopt_optional_operand(op, slot + 1), qopt_optional_operand(op, slot + 2)};
  qopt_shape shape = qopt_shape_of(found.codes);
  qopt_label problem;
  if (!qopt_quantizer_from_attr(qopt_attr(op, qopt_quantizer_attr_name(op, role)), &found.quantizer,
                                &problem))
    found.quantizer =
        qopt_quantizer_for(qopt_format_of(found.codes), qopt_whole_tensor(shape.rank));
  found.quantizer.block = qopt_block_canonical(found.quantizer.block, shape);
  return found;
}

qopt_bag_operands qopt_bag_operands_of(MlirOperation op) {
  return (qopt_bag_operands){qopt_quantized_of(op, QOPT_ROLE_FIRST),
                             qopt_optional_operand(op, 3),
                             qopt_optional_operand(op, 4),
                             qopt_optional_operand(op, 5),
                             qopt_has_attr(op, "mean"),
                             qopt_has_attr(op, "has_last_offset"),
                             qopt_int_of(op, "padding_index", -1)};
}

// ---- Building ops ----

/// Makes `q`'s operands and quantizer agree, for codes of `shape`. Returns the attribute.
static MlirAttribute complete(qopt_builder *b, qopt_quantized *q, qopt_shape shape) {
  if (!qopt_present(q->scale))
    return mlirAttributeGetNull();
  qopt_quantizer *quantizer = &q->quantizer;
  quantizer->block = qopt_block_canonical(quantizer->block, shape);
  quantizer->scale_format = qopt_format_of(q->scale);
  qopt_shape grid = qopt_blocks_in(shape, quantizer->block);
  q->scale = qopt_reshape(b, q->scale, grid);
  if (!qopt_present(q->zero_point))
    quantizer->zero_point = QOPT_NO_ZERO_POINT;
  else if (quantizer->zero_point == QOPT_NO_ZERO_POINT)
    quantizer->zero_point = QOPT_AFTER_ROUNDING;
  if (qopt_present(q->zero_point))
    q->zero_point = qopt_reshape(b, q->zero_point, grid);

  const qopt_format_info *info = qopt_format_describe(quantizer->format);
  quantizer->code_min = quantizer->code_min > info->min ? quantizer->code_min : -INFINITY;
  quantizer->code_max = quantizer->code_max < info->max ? quantizer->code_max : INFINITY;
  return qopt_quantizer_attr(b->mlir, quantizer);
}

/// How the codes were made no longer matters.
MlirAttribute qopt_complete_for_reading(qopt_builder *b, qopt_quantized *q) {
  q->quantizer = qopt_quantizer_for(qopt_format_of(q->codes), q->quantizer.block);
  return complete(b, q, qopt_shape_of(q->codes));
}

MlirValue qopt_scale(qopt_builder *b, MlirValue x, MlirValue tensor_scale,
                     qopt_quantizer quantizer) {
  qopt_shape shape = qopt_shape_of(x);
  quantizer.block = qopt_block_canonical(quantizer.block, shape);
  if (qopt_present(tensor_scale))
    tensor_scale = qopt_reshape(b, tensor_scale, (qopt_shape){0});
  return qopt_build(b, "qopt.scale", QOPT_OPERANDS(x, tensor_scale),
                    QOPT_RESULT(qopt_tensor_type(b->mlir, quantizer.scale_format,
                                                 qopt_blocks_in(shape, quantizer.block))),
                    .attrs = {{"quantizer", qopt_quantizer_attr(b->mlir, &quantizer)}});
}

MlirValue qopt_quantize(qopt_builder *b, MlirValue x, qopt_quantized as) {
  qopt_shape shape = qopt_shape_of(x);
  MlirAttribute quantizer = complete(b, &as, shape);
  return qopt_build(b, "qopt.quantize", QOPT_OPERANDS(x, as.scale, as.zero_point),
                    QOPT_RESULT(qopt_tensor_type(b->mlir, as.quantizer.format, shape)),
                    .attrs = {{"quantizer", quantizer}});
}

MlirValue qopt_dequantize(qopt_builder *b, qopt_quantized from, qopt_format format) {
  MlirAttribute quantizer = qopt_complete_for_reading(b, &from);
  return qopt_build(b, "qopt.dequantize", QOPT_OPERANDS(from.codes, from.scale, from.zero_point),
                    QOPT_RESULT(qopt_tensor_type(b->mlir, format, qopt_shape_of(from.codes))),
                    .attrs = {{"quantizer", quantizer}});
}

MlirValue qopt_requantize(qopt_builder *b, qopt_quantized from, qopt_format through,
                          qopt_quantized to) {
  qopt_shape shape = qopt_shape_of(from.codes);
  MlirAttribute from_attr = qopt_complete_for_reading(b, &from), to_attr = complete(b, &to, shape);
  return qopt_build(b, "qopt.requantize",
                    QOPT_OPERANDS(from.codes, from.scale, from.zero_point, to.scale, to.zero_point),
                    .has_segments = true,
                    QOPT_RESULT(qopt_tensor_type(b->mlir, to.quantizer.format, shape)),
                    .attrs = {{"from", from_attr},
                              {"to", to_attr},
                              {"through", qopt_string_attr(b->mlir, qopt_format_name(through))}});
}

MlirValue qopt_linear(qopt_builder *b, qopt_quantized input, qopt_quantized weight,
                      qopt_format format) {
  qopt_shape shape = qopt_shape_of(input.codes), weights = qopt_shape_of(weight.codes);
  shape.dims[shape.rank - 1] = weights.dims[weights.rank - 2];
  MlirAttribute input_attr = qopt_complete_for_reading(b, &input);
  MlirAttribute weight_attr = qopt_complete_for_reading(b, &weight);
  return qopt_build(b, "qopt.linear",
                    QOPT_OPERANDS(input.codes, input.scale, input.zero_point, weight.codes,
                                  weight.scale, weight.zero_point),
                    .has_segments = true, QOPT_RESULT(qopt_tensor_type(b->mlir, format, shape)),
                    .attrs = {{"input_quantizer", input_attr}, {"weight_quantizer", weight_attr}});
}

MlirValue qopt_embedding_bag(qopt_builder *b, qopt_bag_operands bag) {
  qopt_shape shape = {2,
                      {qopt_dim_sub(qopt_count_of(bag.offsets), bag.has_last_offset),
                       qopt_last_dim(qopt_shape_of(bag.table.codes))}};
  MlirAttribute quantizer = qopt_complete_for_reading(b, &bag.table);
  MlirAttribute padding =
      bag.padding_index < 0 ? mlirAttributeGetNull() : qopt_int_attr(b->mlir, bag.padding_index);
  return qopt_build(b, "qopt.embedding_bag",
                    QOPT_OPERANDS(bag.table.codes, bag.table.scale, bag.table.zero_point,
                                  bag.indices, bag.offsets, bag.weights),
                    .has_segments = true, QOPT_RESULT(qopt_tensor_type(b->mlir, QOPT_F32, shape)),
                    .attrs = {{"quantizer", quantizer},
                              {"mean", qopt_flag_attr(b->mlir, bag.mean)},
                              {"has_last_offset", qopt_flag_attr(b->mlir, bag.has_last_offset)},
                              {"padding_index", padding}});
}
