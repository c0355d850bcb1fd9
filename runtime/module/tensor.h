// Reading DLPack tensors, whatever their layout.
#pragma once

#include <qopt/runtime.h>

static inline void *qopt_tensor_data(const DLTensor *tensor) {
  return tensor->byte_offset ? (char *)tensor->data + tensor->byte_offset : tensor->data;
}

QOPT_API int64_t qopt_tensor_count(const DLTensor *tensor);
/// Whether the elements lie in row-major order with no gaps.
QOPT_API bool qopt_tensor_is_dense(const DLTensor *tensor);
/// The addresses from `begin` up to, but not including, `end`.
typedef struct qopt_span {
  uintptr_t begin, end;
} qopt_span;

/// From a tensor's first byte to its last, gaps included. It is empty if the tensor is.
QOPT_API qopt_span qopt_tensor_span(const DLTensor *tensor);
static inline bool qopt_spans_overlap(qopt_span a, qopt_span b) {
  return (a.begin > b.begin ? a.begin : b.begin) < (a.end < b.end ? a.end : b.end);
}

/// Copies the elements to `dense` in row-major order. The rank is at most QOPT_MAX_RANK.
QOPT_API void qopt_tensor_gather(const DLTensor *tensor, void *dense);
