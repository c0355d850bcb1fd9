// The quant dialect's casts and uniform types, and arith's scaling casts.
#include "dialect/constant.h"
#include "dialect/quantized.h"
#include "passes/upstream/importer.h"

#include <mlir-c/Dialect/Quant.h>
#include <stdlib.h>

qopt_format upstream_format(MlirType type) {
  if (mlirTypeIsARankedTensor(type))
    type = mlirShapedTypeGetElementType(type);
  if (!mlirTypeIsAQuantizedType(type))
    return mlirTypeIsAIndex(type) ? QOPT_I64 : qopt_type_format(type);
  MlirType storage = mlirQuantizedTypeGetStorageType(type);
  if (mlirTypeIsAInteger(storage) && !mlirQuantizedTypeIsSigned(type))
    storage =
        mlirIntegerTypeUnsignedGet(mlirTypeGetContext(type), mlirIntegerTypeGetWidth(storage));
  return qopt_type_format(storage);
}

// ---- Uniform types ----

/// False for a quantized type that is not uniform.
static bool find_block(MlirType type, int rank, qopt_block *block) {
  *block = qopt_whole_tensor(rank);
  if (mlirTypeIsAUniformQuantizedPerAxisType(type)) {
    int axis = mlirUniformQuantizedPerAxisTypeGetQuantizedDimension(type);
    *block = qopt_block_along(rank, axis, 1, QOPT_WHOLE_AXIS);
    return true;
  }
  if (!mlirTypeIsAUniformQuantizedSubChannelType(type))
    return mlirTypeIsAUniformQuantizedType(type);
  for (intptr_t i = 0; i < mlirUniformQuantizedSubChannelTypeGetNumBlockSizes(type); i++) {
    int axis = mlirUniformQuantizedSubChannelTypeGetQuantizedDimension(type, i);
    if (axis < 0 || axis >= rank)
      return false;
    block->size[axis] = mlirUniformQuantizedSubChannelTypeGetBlockSize(type, i);
  }
  return true;
}

static MlirValue constant_from(qopt_builder *b, MlirAttribute elements) {
  return qopt_build(b, "arith.constant", QOPT_RESULT(mlirAttributeGetType(elements)),
                    .attrs = {{"value", elements}});
}

/// The scales or zero points of a per-axis type.
static MlirValue per_axis(upstream_importer *im, MlirType type, qopt_format format) {
  int64_t count = mlirUniformQuantizedPerAxisTypeGetNumDims(type);
  void *data = calloc(1, qopt_format_bytes(format, count) + 1);
  if (!data)
    return upstream_decline(im, "out of memory");
  for (int64_t i = 0; i < count; i++)
    qopt_format_store(format, data, i,
                      qopt_format_is_float(format)
                          ? mlirUniformQuantizedPerAxisTypeGetScale(type, i)
                          : (double)mlirUniformQuantizedPerAxisTypeGetZeroPoint(type, i),
                      false);
  return qopt_constant_adopt(&im->b, format, (qopt_shape){1, {count}}, data, "parameters");
}

static bool read_parameters(upstream_importer *im, MlirType type, qopt_format expressed,
                            qopt_quantized *q) {
  qopt_builder *b = &im->b;
  if (mlirTypeIsAUniformQuantizedType(type)) {
    q->scale = qopt_splat(b, expressed, (qopt_shape){0}, mlirUniformQuantizedTypeGetScale(type));
    q->zero_point =
        qopt_splat_int(b, QOPT_I32, (qopt_shape){0}, mlirUniformQuantizedTypeGetZeroPoint(type));
  } else if (mlirTypeIsAUniformQuantizedPerAxisType(type)) {
    q->scale = per_axis(im, type, expressed);
    q->zero_point = per_axis(im, type, QOPT_I32);
  } else {
    q->scale = constant_from(b, mlirUniformQuantizedSubChannelTypeGetScales(type));
    q->zero_point = constant_from(b, mlirUniformQuantizedSubChannelTypeGetZeroPoints(type));
    if (qopt_format_bits(qopt_format_of(q->zero_point)) == qopt_format_bits(q->quantizer.format))
      q->zero_point = qopt_bitcast(b, q->zero_point, q->quantizer.format);
  }
  return qopt_present(q->scale) && qopt_present(q->zero_point);
}

/// Describes a tensor of `shape` whose elements have the quantized `type`.
static bool describe(upstream_importer *im, MlirType type, qopt_shape shape, qopt_quantized *q) {
  qopt_format expressed = qopt_type_format(mlirQuantizedTypeGetExpressedType(type));
  q->quantizer = qopt_quantizer_for(upstream_format(type), qopt_whole_tensor(shape.rank));
  if (!expressed || !qopt_format_is_arithmetic(expressed) ||
      qopt_format_is_float(q->quantizer.format) ||
      !find_block(type, shape.rank, &q->quantizer.block)) {
    upstream_decline(im, "only uniform types with integer storage have an equivalent");
    return false;
  }
  if (!read_parameters(im, type, expressed, q) ||
      !upstream_equate(im, qopt_count_of(q->scale),
                       qopt_shape_count(qopt_blocks_in(shape, q->quantizer.block))))
    return false;
  if (qopt_is_splat_of(q->zero_point, 0))
    q->zero_point = QOPT_NO_VALUE;
  // The dialect adds the zero point before it converts, and leaves the rounding open.
  q->quantizer.zero_point = QOPT_BEFORE_ROUNDING;
  q->quantizer.code_min = (double)mlirQuantizedTypeGetStorageTypeMin(type);
  q->quantizer.code_max = (double)mlirQuantizedTypeGetStorageTypeMax(type);
  return true;
}

/// Where the expressed format cannot hold every code, it would round the largest up, and that would
/// wrap. The dialect's arithmetic is then done first, and the clamp in a format that is wide
/// enough.
static MlirValue quantize(qopt_builder *b, MlirValue x, qopt_quantized q) {
  qopt_format expressed = qopt_format_of(x);
  if (qopt_format_contains(expressed, q.quantizer.format))
    return qopt_quantize(b, x, q);
  qopt_shape shape = qopt_shape_of(x);
  x = qopt_binary(b, QOPT_OP_DIVF, x, qopt_broadcast_blocks(b, q.scale, shape, q.quantizer.block));
  if (qopt_present(q.zero_point)) {
    MlirValue zero = qopt_cast(b, q.zero_point, expressed);
    x = qopt_binary(b, QOPT_OP_ADDF, x, qopt_broadcast_blocks(b, zero, shape, q.quantizer.block));
  }
  qopt_format wide = qopt_format_contains(QOPT_F32, q.quantizer.format) ? QOPT_F32 : QOPT_F64;
  x = qopt_unary(b, QOPT_OP_ROUNDEVEN, qopt_cast(b, x, wide));
  return qopt_cast(b, qopt_clamp(b, x, q.quantizer.code_min, q.quantizer.code_max),
                   q.quantizer.format);
}

MlirValue upstream_quant_op(upstream_importer *im, MlirOperation op) {
  MlirValue x = upstream_tensor(im, qopt_operand(op, 0));
  MlirType result = mlirValueGetType(qopt_result(op));
  if (!qopt_present(x) || !upstream_format(result))
    return upstream_decline(im, "%s is not in one of qopt's formats", qopt_print_type(result).text);
  if (upstream_is(op, "quant.scast"))
    return qopt_bitcast(&im->b, x, upstream_format(result));

  bool quantizes = upstream_is(op, "quant.qcast");
  MlirType type = quantizes ? result : mlirValueGetType(qopt_operand(op, 0));
  qopt_quantized q = {x};
  if (!describe(im, mlirTypeIsATensor(type) ? mlirShapedTypeGetElementType(type) : type,
                qopt_shape_of(x), &q))
    return QOPT_NO_VALUE;
  return quantizes ? quantize(&im->b, x, q) : qopt_dequantize(&im->b, q, upstream_format(result));
}

// ---- Scaling casts ----

MlirValue upstream_exponent_of(qopt_builder *b, MlirValue x) {
  if (qopt_format_of(x) == QOPT_E8M0)
    return x;
  MlirValue bits = qopt_bitcast(b, qopt_cast(b, x, QOPT_F32), QOPT_I32);
  return qopt_bitcast(b, qopt_cast(b, qopt_binary_with(b, QOPT_OP_SHRSI, bits, 23), QOPT_I8),
                      QOPT_E8M0);
}

/// These ops take a scale for each element. Undoes the broadcasts that made it so.
static MlirValue find_blocks(MlirValue scale, qopt_block *block) {
  qopt_shape shape = qopt_shape_of(scale);
  *block = qopt_block_along(shape.rank, -1, 0, 1);
  for (;;) {
    MlirOperation spread = qopt_produced_by(qopt_skip_reshapes(scale), QOPT_OP_BROADCAST);
    qopt_block more;
    if (!qopt_present(spread) ||
        !qopt_block_reshape(qopt_block_of(spread), qopt_shape_of(qopt_result(spread)),
                            qopt_blocks_in(shape, *block), &more))
      return scale;
    for (int axis = 0; axis < shape.rank; axis++)
      block->size[axis] *= more.size[axis];
    scale = qopt_operand(spread, 0);
  }
}

MlirValue upstream_scaling_op(upstream_importer *im, MlirValue x, MlirValue scale, qopt_format to,
                              bool extends) {
  qopt_format wide = extends ? to : qopt_format_of(x), narrow = extends ? qopt_format_of(x) : to;
  if (!qopt_format_is_arithmetic(wide))
    return upstream_decline(im, "qopt does not compute in %s", qopt_format_name(wide));
  qopt_block block;
  scale = find_blocks(scale, &block);
  if (qopt_format_bits(qopt_format_of(scale)) >= 16)
    scale = upstream_exponent_of(&im->b, scale);
  if (!qopt_format_contains(wide, qopt_format_of(scale)))
    scale = qopt_cast(&im->b, scale, wide);
  qopt_quantized q = {x, scale, .quantizer = qopt_quantizer_for(narrow, block)};
  q.quantizer.saturate = false;
  return extends ? qopt_dequantize(&im->b, q, to) : qopt_quantize(&im->b, x, q);
}
