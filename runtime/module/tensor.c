#include "runtime/module/tensor.h"

#include "runtime/format.h"

#include <string.h>

int64_t qopt_tensor_count(const DLTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++)
    if (__builtin_mul_overflow(count, tensor->shape[axis], &count))
      count = INT64_MAX;
  return count;
}

bool qopt_tensor_is_dense(const DLTensor *tensor) {
  if (!tensor->strides || qopt_tensor_count(tensor) == 0)
    return true;
  int64_t expected = 1;
  for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != expected)
      return false;
    expected *= tensor->shape[axis];
  }
  return true;
}

qopt_span qopt_tensor_span(const DLTensor *tensor) {
  int64_t count = qopt_tensor_count(tensor);
  uint64_t before = 0, after = tensor->strides && count > 0 ? 1 : count; // In elements.
  for (int axis = 0; tensor->strides && count > 0 && axis < tensor->ndim; axis++) {
    uint64_t reach = (uint64_t)tensor->strides[axis] * (tensor->shape[axis] - 1);
    before -= tensor->strides[axis] < 0 ? reach : 0;
    after += tensor->strides[axis] > 0 ? reach : 0;
  }
  uint64_t bits = tensor->dtype.bits == 4 ? 4 : (tensor->dtype.bits + 7) / 8 * 8;
  uintptr_t data = (uintptr_t)qopt_tensor_data(tensor);
  return (qopt_span){data - (before * bits + 7) / 8, data + (after * bits + 7) / 8};
}

void qopt_tensor_gather(const DLTensor *tensor, void *dense) {
  qopt_format format = qopt_format_from_dlpack(tensor->dtype);
  const char *source = qopt_tensor_data(tensor);
  int64_t count = qopt_tensor_count(tensor);
  if (qopt_tensor_is_dense(tensor)) {
    if (count > 0)
      memcpy(dense, source, qopt_format_bytes(format, count));
    return;
  }

  int last = tensor->ndim - 1;
  int64_t length = tensor->shape[last], step = tensor->strides[last];
  int64_t size = (int64_t)qopt_format_bytes(format, 1);
  for (int64_t row = 0; row < count / length; row++) {
    int64_t from = 0, rest = row;
    for (int axis = last - 1; axis >= 0; axis--) {
      from += rest % tensor->shape[axis] * tensor->strides[axis];
      rest /= tensor->shape[axis];
    }
    if (qopt_format_bits(format) == 4)
      for (int64_t i = 0; i < length; i++)
        qopt_code_store(format, dense, row * length + i,
                        qopt_code_load(format, source, from + i * step));
    else if (step == 1)
      memcpy((char *)dense + row * length * size, source + from * size, length * size);
    else
      for (int64_t i = 0; i < length; i++)
        memcpy((char *)dense + (row * length + i) * size, source + (from + i * step) * size, size);
  }
}
