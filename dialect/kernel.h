// How fused kernels are written in the IR: what qopt-fuse makes and lowering reads.
//
// A kernel is a private function with a `qopt.kernel` dictionary:
//   rows      how many independent rows each of its results has;
//   epilogue  optional: the argument that is a linear's result, or a segment of one. The kernel
//             then runs on each tile as the linear finishes it, and that value is never stored.
// A result with `qopt.strides` is written straight into the buffer of the placed op that uses it.
// A qopt.slice with the unit `segment` is a range of columns that its linear delivers separately.
#pragma once

#include "dialect/access.h"
#include "dialect/target.h"

/// A GPU shares a row of column blocks among its multiprocessors, in strips of at least this width.
enum { QOPT_NARROWEST_STRIP = 32 };

static inline MlirAttribute qopt_kernel_field(MlirOperation kernel, const char *name) {
  MlirAttribute fields = qopt_attr(kernel, "qopt.kernel");
  return qopt_present(fields) && mlirAttributeIsADictionary(fields)
             ? mlirDictionaryAttrGetElementByName(fields, qopt_str(name))
             : mlirAttributeGetNull();
}
static inline bool qopt_is_kernel(MlirOperation op) {
  return qopt_has_attr(op, "qopt.kernel");
}
static inline qopt_dim qopt_kernel_rows(MlirOperation kernel) {
  return qopt_as_dim(qopt_kernel_field(kernel, "rows"));
}
/// -1 if it is no epilogue.
static inline int qopt_kernel_epilogue(MlirOperation kernel) {
  return (int)qopt_as_int(qopt_kernel_field(kernel, "epilogue"), -1);
}
static inline bool qopt_is_segment(MlirOperation op) {
  return qopt_kind(op) == QOPT_OP_SLICE && qopt_has_attr(op, "segment");
}

/// Whether the op is a concat or transpose with a buffer that its operands are written straight
/// into. Each of them is then a copy that nothing else uses. Otherwise kernels read it like any
/// view.
static inline bool qopt_is_placed(MlirOperation op) {
  return (qopt_kind(op) == QOPT_OP_CONCAT || qopt_kind(op) == QOPT_OP_TRANSPOSE) &&
         qopt_has_attr(op, "placed");
}

/// Whether the op is a bitcast that gives a buffer another type, outside any kernel: one between
/// widths, or one of what is in memory anyway.
bool qopt_rereads_memory(MlirOperation op);

/// The call that is the epilogue of a linear's result or segment; null if it has none.
MlirOperation qopt_epilogue_call(MlirValue product);

bool qopt_kernel_gathers(MlirOperation kernel);

/// The strides of a result that goes into a placed op. False if it is dense.
bool qopt_kernel_result_strides(MlirOperation kernel, int index, qopt_dim *strides);

/// If `value` is some x with 0 in place of each NaN, as a scale that skips NaN takes it, this is x.
/// Otherwise it is null.
MlirValue qopt_before_dropping_nans(MlirValue value);

/// Whether the target can run the op. If not, `problem` says why.
bool qopt_target_runs(const qopt_target *target, MlirOperation op, qopt_label *problem);

/// An op's cost in the table, refined by its formats.
int qopt_cost_of(MlirOperation op);

/// The op's name for the report: that of the quantizer op that it was expanded from, if any.
const char *qopt_origin_name(MlirOperation op);
/// The location for ops that stand for `op`, from which qopt_origin_name reads its name.
MlirLocation qopt_expansion_location(MlirOperation op);
