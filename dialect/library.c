#include "dialect/library.h"

#include "dialect/window.h"

static bool refuse(qopt_label *problem, const char *reason) {
  *problem = qopt_labelf("%s", reason);
  return false;
}

qopt_format qopt_kernel_scale_format(qopt_format format) {
  return format == QOPT_BF16 || format == QOPT_F16 || format == QOPT_E8M0 || format == QOPT_E4M3
             ? format
             : QOPT_F32;
}

qopt_format qopt_kernel_zero_point_format(qopt_format format) {
  return qopt_format_bits(format) <= 8 && format != QOPT_BOOL ? format : QOPT_I32;
}

static qopt_matmul_operand operand_formats(qopt_quantized q) {
  qopt_matmul_operand operand = {qopt_format_of(q.codes)};
  if (qopt_present(q.scale))
    operand.scale_format = qopt_kernel_scale_format(qopt_format_of(q.scale));
  if (qopt_present(q.zero_point))
    operand.zero_point_format = qopt_kernel_zero_point_format(qopt_format_of(q.zero_point));
  return operand;
}

/// The runtime sees axes [batch_rank, rank - 1) as one axis of rows.
static bool describe_operand(qopt_quantized q, int batch_rank, qopt_matmul_operand *operand,
                             qopt_label *problem) {
  *operand = operand_formats(q);
  // A batch could start in the middle of a byte.
  if (batch_rank > 0 &&
      (qopt_format_bits(qopt_format_of(q.codes)) == 4 ||
       (qopt_present(q.zero_point) && qopt_format_bits(qopt_format_of(q.zero_point)) == 4)))
    return refuse(problem, "a batched product cannot have 4-bit codes or zero points");
  if (!qopt_present(q.scale))
    return true;
  qopt_shape shape = qopt_shape_of(q.codes), matrix = shape;
  matrix.rank = batch_rank + 2;
  matrix.dims[batch_rank] = qopt_shape_span(shape, batch_rank, shape.rank - 1);
  matrix.dims[batch_rank + 1] = qopt_last_dim(shape);
  qopt_block block;
  if (!qopt_block_reshape(q.quantizer.block, shape, matrix, &block))
    return refuse(problem, "the scales' blocks do not line up with the rows");
  for (int axis = 0; axis < batch_rank; axis++)
    if (block.size[axis] > 1)
      return refuse(problem, "the scales' blocks span some batches but not all");
  operand->block_rows = block.size[batch_rank];
  operand->block_k = block.size[batch_rank + 1];
  return true;
}

bool qopt_describe_linear(qopt_quantized input, qopt_quantized weight, qopt_format result,
                          qopt_matmul *matmul, qopt_label *problem) {
  qopt_shape shape = qopt_shape_of(weight.codes);
  *matmul =
      (qopt_matmul){shape.dims[shape.rank - 2], qopt_last_dim(shape), .result_format = result};
  if (!describe_operand(input, shape.rank - 2, &matmul->a, problem) ||
      !describe_operand(weight, shape.rank - 2, &matmul->w, problem))
    return false;
  qopt_matmul typical = qopt_typical_matmul(matmul);
  return qopt_matmul_check(&typical) == QOPT_OK || refuse(problem, qopt_last_error());
}

bool qopt_describe_experts(qopt_quantized input, qopt_quantized weight, qopt_matmul *matmul,
                           qopt_label *problem) {
  qopt_shape shape = qopt_shape_of(weight.codes);
  *matmul = (qopt_matmul){shape.dims[1], shape.dims[2], .w = operand_formats(weight),
                          .result_format = QOPT_F32};
  if (!describe_operand(input, 0, &matmul->a, problem))
    return false;
  if (qopt_present(weight.scale)) {
    if (weight.quantizer.block.size[0] > 1)
      return refuse(problem, "the scales' blocks span some experts but not all");
    matmul->w.block_rows = weight.quantizer.block.size[1];
    matmul->w.block_k = weight.quantizer.block.size[2];
  }
  for (MlirValue *part = (MlirValue[]){weight.codes, weight.zero_point, QOPT_NO_VALUE};
       qopt_present(*part); part++)
    if (qopt_format_bits(qopt_format_of(*part)) == 4 &&
        !qopt_dim_divides(2, qopt_shape_span(qopt_shape_of(*part), 1, 3)))
      return refuse(problem, "an expert's 4-bit codes or zero points could start within a byte");
  qopt_matmul typical = qopt_typical_matmul(matmul);
  return qopt_matmul_check(&typical) == QOPT_OK || refuse(problem, qopt_last_error());
}

qopt_batch_axis qopt_experts_axis(qopt_quantized weight) {
  qopt_layout layout = qopt_layout_of(weight.codes);
  bool has_own_scales = qopt_present(weight.scale) && qopt_shape_of(weight.scale).dims[0] != 1;
  return (qopt_batch_axis){
      layout.shape.dims[0], .w_stride = layout.strides[0],
      .w_scale_stride = has_own_scales ? qopt_shape_span(qopt_shape_of(weight.scale), 1, 3) : 0};
}

qopt_matmul qopt_typical_matmul(const qopt_matmul *matmul) {
  enum { TYPICAL_LENGTH = 256 };
  qopt_matmul typical = *matmul;
  typical.n = qopt_dim_is_static(matmul->n) ? matmul->n : TYPICAL_LENGTH;
  typical.k = qopt_dim_is_static(matmul->k) ? matmul->k : TYPICAL_LENGTH;
  return typical;
}

qopt_layout qopt_image_layout(MlirValue value) {
  qopt_layout layout = qopt_layout_of(value);
  if (layout.shape.rank == 4)
    return layout;
  const qopt_dim *dims = layout.shape.dims, *strides = layout.strides;
  return (qopt_layout){layout.base,
                       {4, {dims[0], 1, dims[1], dims[2]}},
                       layout.offset,
                       {strides[0], 0, strides[1], strides[2]}};
}

bool qopt_describe_conv(MlirOperation op, qopt_quantized input, qopt_quantized weight,
                        qopt_conv *conv, qopt_label *problem) {
  if (qopt_int_of(op, "groups", 1) != 1)
    return refuse(problem, "its groups need qopt-channels-last to split them");
  if (qopt_format_bits(qopt_format_of(input.codes)) == 4 ||
      qopt_format_bits(qopt_format_of(weight.codes)) == 4)
    return refuse(problem, "a convolution cannot read 4-bit codes");
  if (qopt_present(input.scale) && qopt_count_of(input.scale) != 1)
    return refuse(problem, "a convolution's input must have one scale");
  qopt_shape grid = qopt_present(weight.scale) ? qopt_shape_of(weight.scale) : (qopt_shape){1};
  if (qopt_shape_span(grid, 1, grid.rank) != 1)
    return refuse(problem, "a convolution's filters must have one scale each");

  qopt_window window = qopt_window_of(op);
  qopt_shape shape = qopt_shape_of(weight.codes);
  *conv = (qopt_conv){.channels = qopt_last_dim(shape), .axes = {{1, 1, 1}}};
  for (int i = 0; i < window.rank; i++) {
    struct qopt_window_axis axis = window.axes[i];
    conv->axes[i + 2 - window.rank] =
        (struct qopt_conv_axis){axis.size, axis.stride, axis.dilation, axis.before};
  }
  int64_t words = qopt_dim_ceil_div(conv->channels, QOPT_CONV_CHANNEL_MULTIPLE);
  conv->matmul = (qopt_matmul){
      shape.dims[0], qopt_shape_span(shape, 1, shape.rank - 1) * words * QOPT_CONV_CHANNEL_MULTIPLE,
      operand_formats(input), operand_formats(weight), QOPT_F32};
  conv->matmul.w.block_rows = qopt_present(weight.scale) ? weight.quantizer.block.size[0] : 0;
  return qopt_matmul_check(&conv->matmul) == QOPT_OK || refuse(problem, qopt_last_error());
}

bool qopt_describe_bag(const qopt_bag_operands *operands, qopt_bag *bag, qopt_label *problem) {
  qopt_quantized table = operands->table;
  qopt_shape shape = qopt_shape_of(table.codes),
             grid = qopt_blocks_in(shape, table.quantizer.block);
  if (!qopt_dim_is_static(shape.dims[1]))
    return refuse(problem, "the table's rows must have a static length");
  if (grid.dims[1] != 1 || (grid.dims[0] != 1 && grid.dims[0] != shape.dims[0]))
    return refuse(problem, "the table must have one scale, or one for each row");
  *bag = (qopt_bag){.dim = shape.dims[1],
                    .format = qopt_format_of(table.codes),
                    .is_per_row = grid.dims[0] != 1,
                    .index_format = qopt_format_of(operands->indices),
                    .offset_format = qopt_format_of(operands->offsets),
                    .is_mean = operands->mean,
                    .includes_last_offset = operands->has_last_offset,
                    .padding_index = operands->padding_index};
  return qopt_bag_check(bag) == QOPT_OK || refuse(problem, qopt_last_error());
}
