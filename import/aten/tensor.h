// The tensors of a graph being imported. The IR has values, not memory, so this tracks which
// tensors share storage: enough to follow an in-place operator, or to know that it cannot be done.
#pragma once

#include "dialect/builder.h"
#include "import/aten/schema.h"

typedef struct aten_storage {
  int version;      ///< The number of writes so far.
  MlirValue latest; ///< All the elements after the last write; null if that wrote only some.
} aten_storage;

typedef struct aten_tensor {
  const char *name;
  aten_meta meta;
  const char *problem;      ///< Why it cannot be used, or NULL.
  const DLTensor *constant; ///< Becomes `value` at the first use.
  MlirValue value;
  aten_storage own_storage, *storage;
  int version;   ///< The storage's, when `value` was current.
  bool is_whole; ///< It has all the storage's elements, in the order of its first tensor.
} aten_tensor;

/// How a result relates to its operator's first argument.
typedef enum aten_aliasing {
  ATEN_FRESH,    ///< It has storage of its own.
  ATEN_SAME,     ///< It is the same bytes in the same order.
  ATEN_CONVERTS, ///< It is the argument itself, unless a copy or another dtype is asked for.
  ATEN_VIEW,     ///< It is some of the same bytes, in any order.
} aten_aliasing;

/// A tensor with storage of its own and no value yet. Release it with free(). NULL if memory is
/// short.
aten_tensor *aten_tensor_create(MlirContext mlir, const char *name, const json_t *tensor_meta);
void aten_tensor_share(aten_tensor *view, const aten_tensor *base, aten_aliasing aliasing);

/// The current value. Null, with `*problem` set, if there is none to give.
MlirValue aten_tensor_read(qopt_builder *b, aten_tensor *tensor, const char **problem);
void aten_tensor_write(aten_tensor *tensor, MlirValue value);
