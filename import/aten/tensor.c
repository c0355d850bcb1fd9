#include "import/aten/tensor.h"

#include "dialect/constant.h"
#include "runtime/memory.h"
#include "runtime/module/tensor.h"

#include <stdlib.h>

aten_tensor *aten_tensor_create(MlirContext mlir, const char *name, const json_t *tensor_meta) {
  aten_tensor *tensor = calloc(1, sizeof *tensor);
  if (!tensor)
    return NULL;
  tensor->name = name;
  tensor->problem = aten_read_meta(mlir, tensor_meta, &tensor->meta);
  tensor->storage = &tensor->own_storage;
  tensor->is_whole = true;
  return tensor;
}

void aten_tensor_share(aten_tensor *view, const aten_tensor *base, aten_aliasing aliasing) {
  if (aliasing == ATEN_FRESH ||
      (aliasing == ATEN_CONVERTS && view->meta.format != base->meta.format))
    return;
  view->storage = base->storage;
  view->version = base->storage->version;
  // Whether `reshape` or `contiguous` copies is only certain between contiguous tensors.
  view->is_whole = aliasing != ATEN_VIEW && base->is_whole && aten_is_contiguous(&base->meta) &&
                   aten_is_contiguous(&view->meta);
}

/// The axes of `tensor` from the longest stride to the shortest.
static qopt_permutation memory_order(const DLTensor *tensor) {
  qopt_permutation order = {.rank = tensor->ndim};
  for (int axis = 0; axis < tensor->ndim; axis++) {
    int at = axis;
    for (; at > 0 && tensor->strides[order.from[at - 1]] < tensor->strides[axis]; at--)
      order.from[at] = order.from[at - 1];
    order.from[at] = axis;
  }
  return order;
}

/// Points at the elements where they lie, even transposed; copies only those with gaps.
static MlirValue build_constant(qopt_builder *b, const aten_tensor *tensor) {
  DLTensor stored = *tensor->constant;
  qopt_format format = tensor->meta.format;
  qopt_shape shape = tensor->meta.shape;
  qopt_permutation order = qopt_swap_axes(shape.rank, 0, 0);
  int64_t strides[QOPT_MAX_RANK];
  if (!qopt_tensor_is_dense(&stored)) {
    order = memory_order(&stored);
    for (int axis = 0; axis < shape.rank; axis++) {
      shape.dims[axis] = stored.shape[order.from[axis]];
      strides[axis] = stored.strides[order.from[axis]];
    }
    stored.shape = shape.dims;
    stored.strides = strides;
  }

  void *data = qopt_tensor_data(&stored);
  if (!qopt_tensor_is_dense(&stored) || (uintptr_t)data % qopt_format_bytes(format, 1) != 0) {
    size_t bytes = qopt_format_bytes(format, qopt_shape_count(shape));
    data = qopt_context_own(b->context, qopt_allocate(bytes), free);
    if (!data)
      return QOPT_NO_VALUE;
    qopt_tensor_gather(&stored, data);
  }
  qopt_builder named = *b;
  named.loc = mlirLocationNameGet(b->mlir, qopt_str(tensor->name), mlirLocationUnknownGet(b->mlir));
  return qopt_transpose(&named, qopt_constant(&named, format, shape, data, tensor->name),
                        qopt_invert_permutation(order));
}

MlirValue aten_tensor_read(qopt_builder *b, aten_tensor *tensor, const char **problem) {
  const aten_storage *storage = tensor->storage;
  *problem = tensor->problem;
  if (tensor->problem)
    return QOPT_NO_VALUE;

  if (tensor->version != storage->version) {
    *problem = "an in-place operator changed it through another view; "
               "call run_decompositions({}) on the exported program";
    if (!tensor->is_whole || !qopt_present(storage->latest) ||
        qopt_count_of(storage->latest) != qopt_shape_count(tensor->meta.shape))
      return QOPT_NO_VALUE;
    tensor->value =
        qopt_reshape(b, qopt_bitcast(b, storage->latest, tensor->meta.format), tensor->meta.shape);
    tensor->version = storage->version;
  } else if (!qopt_present(tensor->value)) {
    *problem = "there is not enough memory to copy it";
    tensor->value = build_constant(b, tensor);
  }
  return tensor->value;
}

void aten_tensor_write(aten_tensor *tensor, MlirValue value) {
  tensor->value = value;
  tensor->version = ++tensor->storage->version;
  tensor->storage->latest = tensor->is_whole ? value : QOPT_NO_VALUE;
}
