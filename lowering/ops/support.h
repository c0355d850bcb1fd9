// What the files of this folder share. Each has the hooks of an op that a runtime kernel serves.
#pragma once

#include "dialect/reference/evaluation.h"
#include "dialect/runtime_op.h"
#include "dialect/verify_ops.h"
#include "lowering/emit/entry.h"
#include "passes/export/export.h"

/// The op's result as [outer, length, inner] around its axis.
static inline qopt_shape qopt_around_axis(MlirOperation op) {
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  int axis = qopt_axis_of(op);
  return (qopt_shape){3,
                      {qopt_shape_span(shape, 0, axis), shape.dims[axis],
                       qopt_shape_span(shape, axis + 1, shape.rank)}};
}

/// An empty tensor has no address, but a call needs some operand.
static inline MlirValue emit_address_or_null(qopt_entry_writer *w, MlirValue value) {
  MlirValue address = emit_tensor_address(w, value);
  return qopt_present(address) ? address
                               : qopt_build(&w->e.b, "llvm.mlir.zero", QOPT_RESULT(w->e.ptr));
}

// ---- For products: linear.c ----

/// Names a product's launch after its place in the model, and notes if it packs at each call.
void qopt_name_product(qopt_launch *launch, MlirOperation op, bool is_packed);
/// Whether that operand of a product is its weights' codes, scales or zero points.
bool qopt_is_weight_operand(MlirOperation op, int operand);
/// Fills in the qopt_matmul_data of an operand, whose first axes may be a batch.
void emit_matmul_data(qopt_entry_writer *w, MlirValue *words, qopt_quantized q, int batch_rank);
/// Fills in the qopt_segment that takes the result of `part`.
void emit_segment(qopt_entry_writer *w, MlirOperation part, MlirValue *words);
