#include "tools/tensors/tensor.h"

#include "tools/failure.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64, MAX_INDEX = 4 };
static const int64_t max_elements = INT64_C(1) << 48;

bool count_elements(int rank, const int64_t *shape, int64_t *count) {
  int64_t product = 1; // Of the nonzero lengths, so that strides cannot overflow either.
  bool is_empty = false;
  for (int axis = 0; axis < rank; axis++) {
    if (shape[axis] < 0)
      return fail("axis %d has the negative length %" PRId64, axis, shape[axis]);
    if (shape[axis] > max_elements / product)
      return fail("the shape has more than 2^48 elements");
    is_empty |= shape[axis] == 0;
    product *= shape[axis] ? shape[axis] : 1;
  }
  *count = is_empty ? 0 : product;
  return true;
}

bool tensor_allocate(tensor *created, qopt_format format, int rank, const int64_t *shape) {
  TRY(count_elements(rank, shape, &created->count));
  created->format = format;
  created->rank = rank;
  memcpy(created->shape, shape, rank * sizeof *shape);
  size_t size = (tensor_bytes(created) / ALIGNMENT + 1) * ALIGNMENT;
  created->data = aligned_alloc(ALIGNMENT, size);
  if (!created->data)
    return fail("out of memory for %zu bytes", size);
  memset(created->data, 0, size);
  return true;
}

size_t tensor_bytes(const tensor *source) {
  return qopt_format_bytes(source->format, source->count);
}

DLTensor tensor_view(tensor *source) {
  return (DLTensor){.data = source->data,
                    .device = {.device_type = kDLCPU},
                    .ndim = source->rank,
                    .dtype = qopt_format_to_dlpack(source->format),
                    .shape = source->shape};
}

/// In (0, 1), by SplitMix64: the same on every machine.
static double uniform(uint64_t *state) {
  uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
  return ((double)((bits ^ (bits >> 31)) >> 12) + 0.5) * 0x1p-52;
}

static double random_element(const tensor *target, int64_t index, uint64_t *state) {
  DLDataType type = qopt_format_to_dlpack(target->format);
  double fraction = uniform(state);
  switch (type.code) {
  case kDLBool:
    return fraction < 0.5;
  case kDLUInt:
    return floor(ldexp(fraction, type.bits));
  case kDLInt:
    // Wide integers are indices or offsets, which must be small and may have to ascend from 0.
    return type.bits >= 32 ? floor((double)index * MAX_INDEX / fmax(target->count, MAX_INDEX))
                           : floor(ldexp(fraction - 0.5, type.bits));
  case kDLFloat8_e8m0fnu:
    return exp2(floor(8 * fraction) - 4);
  default:
    return sqrt(-2 * log(fraction)) * cos(2 * M_PI * uniform(state));
  }
}

void tensor_randomize(tensor *target, uint64_t *state) {
  for (int64_t i = 0; i < target->count; i++)
    qopt_format_store(target->format, target->data, i, random_element(target, i, state), true);
}
