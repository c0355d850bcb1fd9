// Initializers and the values of Constant nodes.
#include "dialect/constant.h"
#include "import/onnx/node.h"

#include <stdlib.h>
#include <string.h>

static const char *name_of(const Onnx__TensorProto *tensor) {
  return tensor->name ? tensor->name : "";
}

static void *allocate(onnx_node *n, size_t bytes) {
  void *memory = qopt_context_own(n->b->context, calloc(bytes + 1, 1), free);
  if (!memory)
    onnx_reject(n, "out of memory");
  return memory;
}

static void expect_size(onnx_node *n, const Onnx__TensorProto *tensor, size_t found,
                        size_t needed) {
  if (found != needed)
    onnx_reject(n, "tensor '%s' has %zu bytes of data, but its shape and type need %zu",
                name_of(tensor), found, needed);
}

/// Each entry of `int32_data` holds one narrower element, or one byte of packed ones.
static const void *narrow_entries(onnx_node *n, const Onnx__TensorProto *tensor, size_t entry_bytes,
                                  size_t bytes) {
  expect_size(n, tensor, tensor->n_int32_data * entry_bytes, bytes);
  char *data = allocate(n, bytes);
  for (size_t i = 0; i < tensor->n_int32_data; i++)
    memcpy(data + i * entry_bytes, &tensor->int32_data[i], entry_bytes);
  return data;
}

static const void *stored_bytes(onnx_node *n, const Onnx__TensorProto *tensor, qopt_format format,
                                size_t bytes) {
  if (tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
    return onnx_external_data(n, tensor, bytes);
  if (tensor->raw_data.len > 0) {
    expect_size(n, tensor, tensor->raw_data.len, bytes);
    return tensor->raw_data.data;
  }
  switch (format) {
  case QOPT_F32:
    expect_size(n, tensor, tensor->n_float_data * sizeof(float), bytes);
    return tensor->float_data;
  case QOPT_F64:
    expect_size(n, tensor, tensor->n_double_data * sizeof(double), bytes);
    return tensor->double_data;
  case QOPT_I64:
    expect_size(n, tensor, tensor->n_int64_data * sizeof(int64_t), bytes);
    return tensor->int64_data;
  default:
    return narrow_entries(n, tensor, qopt_format_bytes(format, 1), bytes);
  }
}

static const void *widen_two_bits(onnx_node *n, const uint8_t *packed, qopt_format format,
                                  int64_t count) {
  void *data = allocate(n, qopt_format_bytes(format, count));
  for (int64_t i = 0; i < count; i++) {
    int code = packed[i / 4] >> (i % 4 * 2) & 3;
    qopt_code_store(format, data, i, format == QOPT_I4 ? (code ^ 2) - 2 : code);
  }
  return data;
}

MlirValue onnx_read_tensor(onnx_node *n, const Onnx__TensorProto *tensor) {
  qopt_format format = onnx_format(n, tensor->data_type);
  qopt_shape shape = {0};
  for (size_t axis = 0; axis < tensor->n_dims; axis++)
    onnx_append_axis(n, &shape, onnx_as_length(tensor->dims[axis]));
  int64_t count = qopt_shape_count(shape);
  if (count == 0)
    return qopt_splat(n->b, format, shape, 0);

  bool has_two_bits = onnx_has_two_bits(tensor->data_type);
  size_t bytes = has_two_bits ? (size_t)(count + 3) / 4 : qopt_format_bytes(format, count);
  const void *data = stored_bytes(n, tensor, format, bytes);
  if (has_two_bits)
    data = widen_two_bits(n, data, format, count);
  else if ((uintptr_t)data % qopt_format_bytes(format, 1) != 0)
    data = memcpy(allocate(n, bytes), data, bytes);
  return qopt_constant(n->b, format, shape, data, name_of(tensor));
}

MlirValue onnx_read_bound(onnx_node *n, const char *name, const DLTensor *tensor) {
  qopt_format format = qopt_format_from_dlpack(tensor->dtype);
  qopt_shape shape = {0};
  for (int axis = 0; axis < tensor->ndim; axis++)
    onnx_append_axis(n, &shape, onnx_as_length(tensor->shape[axis]));
  if (qopt_shape_count(shape) == 0)
    return qopt_splat(n->b, format, shape, 0);
  for (int axis = 0; tensor->strides && axis < shape.rank; axis++)
    if (shape.dims[axis] > 1 &&
        tensor->strides[axis] != qopt_shape_span(shape, axis + 1, shape.rank))
      onnx_refuse(n, "the constant '%s' must be dense", name);
  return qopt_constant(n->b, format, shape, (const char *)tensor->data + tensor->byte_offset, name);
}
