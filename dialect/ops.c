#include "dialect/ops.h"
#include "dialect/runtime_op.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const qopt_op_info infos[QOPT_OP_COUNT] = {{"", QOPT_CLASS_OTHER, 0},
#define QOPT_OP_INFO(kind, name, class, cost) {name, QOPT_CLASS_##class, cost},
                                                  QOPT_OPS(QOPT_OP_INFO)};

static const qopt_op_info *by_name[QOPT_OP_COUNT];

static int compare_names(const void *a, const void *b) {
  return strcmp((*(const qopt_op_info *const *)a)->name, (*(const qopt_op_info *const *)b)->name);
}

static void sort_by_name(void) {
  for (int kind = 0; kind < QOPT_OP_COUNT; kind++)
    by_name[kind] = &infos[kind];
  qsort(by_name, QOPT_OP_COUNT, sizeof by_name[0], compare_names);
}

const qopt_op_info *qopt_op_describe(qopt_op_kind kind) {
  return &infos[kind];
}

const qopt_runtime_op *qopt_hooks_of(qopt_op_kind kind) {
#define HOOKS_ROW(kind, name, class, cost) [QOPT_OP_##kind] = &QOPT_##kind##_HOOKS,
  static const qopt_runtime_op *const hooks[QOPT_OP_COUNT] = {QOPT_RUNTIME_OPS(HOOKS_ROW)};
  return hooks[kind];
}

qopt_op_kind qopt_kind_named(const char *name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, sort_by_name);
  const qopt_op_info *key = &(qopt_op_info){.name = name};
  const qopt_op_info **found =
      bsearch(&key, by_name, QOPT_OP_COUNT, sizeof by_name[0], compare_names);
  return found ? (qopt_op_kind)(*found - infos) : QOPT_OP_UNKNOWN;
}

/// A quick form of qopt_type_problem, which the verifier has asked in full.
static bool is_our_tensor(MlirValue value) {
  MlirType type = mlirValueGetType(value);
  if (!mlirTypeIsARankedTensor(type) || mlirShapedTypeGetRank(type) > QOPT_MAX_RANK)
    return false;
  MlirAttribute names = mlirRankedTensorTypeGetEncoding(type);
  return (!qopt_present(names) || mlirAttributeIsAArray(names)) && qopt_type_format(type);
}

/// MLIR lets a concat's types say `?` of any length. True if they use it only where it is shared.
static bool is_static_concat(MlirOperation concat) {
  MlirType result = mlirValueGetType(qopt_result(concat));
  for (int i = 0; i < qopt_num_operands(concat); i++)
    for (int axis = 0; axis < mlirShapedTypeGetRank(result); axis++) {
      bool is_dynamic = mlirShapedTypeIsDynamicDim(mlirValueGetType(qopt_operand(concat, i)), axis);
      if (is_dynamic != mlirShapedTypeIsDynamicDim(result, axis) ||
          (is_dynamic && axis == qopt_axis_of(concat)))
        return false;
    }
  return true;
}

qopt_op_kind qopt_kind(MlirOperation op) {
  if (!qopt_present(op))
    return QOPT_OP_UNKNOWN;
  qopt_op_kind kind = qopt_kind_named(qopt_op_name(op));
  if (infos[kind].op_class == QOPT_CLASS_OTHER || infos[kind].name[0] == 'q')
    return kind;
  bool is_ours = is_our_tensor(qopt_result(op)) &&
                 (qopt_num_operands(op) == 0 || is_our_tensor(qopt_operand(op, 0)));
  if (is_ours && kind == QOPT_OP_CONCAT) { // Until qopt-import names it, its length is unknown.
    MlirType type = mlirValueGetType(qopt_result(op));
    is_ours = qopt_present(mlirRankedTensorTypeGetEncoding(type)) || is_static_concat(op);
  }
  return is_ours ? kind : QOPT_OP_UNKNOWN;
}

qopt_op_class qopt_class(MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  if (kind == QOPT_OP_BITCAST && qopt_format_bytes(qopt_format_of(qopt_operand(op, 0)), 2) !=
                                     qopt_format_bytes(qopt_format_of(qopt_result(op)), 2))
    return QOPT_CLASS_OTHER;
  return infos[kind].op_class;
}

MlirOperation qopt_produced_by(MlirValue value, qopt_op_kind kind) {
  MlirOperation op = qopt_producer(value);
  return qopt_kind(op) == kind ? op : QOPT_NO_OP;
}

MlirValue qopt_skip_reshapes(MlirValue value) {
  while (qopt_present(qopt_produced_by(value, QOPT_OP_RESHAPE)))
    value = qopt_operand(qopt_producer(value), 0);
  return value;
}

bool qopt_is_inexact(MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  if (kind >= QOPT_OP_EXP && kind <= QOPT_OP_POWF)
    return true;
  bool is_sum =
      (infos[kind].op_class == QOPT_CLASS_LIBRARY && !qopt_hooks_of(kind)->is_exact) ||
      ((kind == QOPT_OP_REDUCE || kind == QOPT_OP_POOL) && qopt_reduce_kind_of(op) == QOPT_SUM);
  return is_sum && qopt_format_is_float(qopt_format_of(qopt_result(op)));
}

const char *qopt_reduce_kind_name(qopt_reduce_kind kind) {
  return (const char *[]){"sum", "max", "min", "absmax", ""}[kind];
}

qopt_reduce_kind qopt_reduce_kind_named(const char *name) {
  qopt_reduce_kind kind = QOPT_SUM;
  while (kind < QOPT_REDUCE_UNKNOWN && strcmp(qopt_reduce_kind_name(kind), name) != 0)
    kind++;
  return kind;
}

qopt_reduce_kind qopt_reduce_kind_of(MlirOperation reduce) {
  return qopt_reduce_kind_named(qopt_string_of(reduce, "kind"));
}

qopt_block qopt_block_of(MlirOperation op) {
  qopt_block block = {0};
  block.rank = qopt_as_ints(qopt_attr(op, "block"), block.size, QOPT_MAX_RANK);
  return block;
}

qopt_permutation qopt_permutation_of(MlirOperation transpose) {
  qopt_permutation permutation = {0};
  permutation.rank =
      qopt_as_ints(qopt_attr(transpose, "permutation"), permutation.from, QOPT_MAX_RANK);
  return permutation;
}

qopt_permutation qopt_swap_axes(int rank, int a, int b) {
  qopt_permutation permutation = {.rank = rank};
  for (int axis = 0; axis < rank; axis++)
    permutation.from[axis] = axis == a ? b : axis == b ? a : axis;
  return permutation;
}

qopt_permutation qopt_invert_permutation(qopt_permutation permutation) {
  qopt_permutation inverse = {.rank = permutation.rank};
  for (int axis = 0; axis < permutation.rank; axis++)
    inverse.from[permutation.from[axis]] = axis;
  return inverse;
}

int qopt_axis_of(MlirOperation op) {
  int64_t axis = qopt_int_of(op, "axis", qopt_int_of(op, "dim", -1));
  return axis >= 0 && axis < QOPT_MAX_RANK ? (int)axis : -1;
}
