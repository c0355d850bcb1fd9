// The dense tensors that qopt-run passes to a model.
#pragma once

#include <qopt/runtime.h>
#include <stdio.h>

typedef struct tensor {
  const char *name; ///< Borrowed.
  qopt_format format;
  int rank;
  int64_t shape[QOPT_MAX_RANK];
  int64_t count;
  void *data; ///< NULL until allocated, even if empty. The holder frees it.
} tensor;

/// The product of `shape`. Fails on a negative length, or far more elements than memory holds.
bool count_elements(int rank, const int64_t *shape, int64_t *count);
/// Sets everything but the name. The elements are zero bits.
bool tensor_allocate(tensor *created, qopt_format format, int rank, const int64_t *shape);
size_t tensor_bytes(const tensor *source);
DLTensor tensor_view(tensor *source);

/// Fills it from the generator `*state`, with values that a model is likely to accept.
void tensor_randomize(tensor *target, uint64_t *state);

/// Prints the name and the type, then every value of a small tensor or the range of a large one.
void tensor_print(const tensor *source, FILE *stream);
