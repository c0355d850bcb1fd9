#include "dialect/kernel.h"

#include "dialect/constant.h"
#include "dialect/function.h"
#include "dialect/runtime_op.h"

bool qopt_rereads_memory(MlirOperation op) {
  if (qopt_kind(op) != QOPT_OP_BITCAST)
    return false;
  MlirOperation source = qopt_producer(qopt_skip_reshapes(qopt_operand(op, 0)));
  return qopt_class(op) == QOPT_CLASS_OTHER || !qopt_present(source) ||
         qopt_kind(source) == QOPT_OP_CONSTANT || qopt_rereads_memory(source);
}

MlirOperation qopt_epilogue_call(MlirValue product) {
  MlirOperation call = qopt_only_user(product);
  int index = qopt_kind(call) == QOPT_OP_CALL ? qopt_kernel_epilogue(qopt_callee(call)) : -1;
  return index >= 0 && qopt_same(qopt_operand(call, index), product) ? call : QOPT_NO_OP;
}

bool qopt_kernel_gathers(MlirOperation kernel) {
  QOPT_EACH_OP(op, qopt_body(kernel))
    if (qopt_kind(op) == QOPT_OP_GATHER)
      return true;
  return false;
}

bool qopt_kernel_result_strides(MlirOperation kernel, int index, qopt_dim *strides) {
  MlirAttribute list = qopt_result_attr(kernel, index, "qopt.strides");
  if (!qopt_present(list) || !mlirAttributeIsAArray(list))
    return false;
  for (int axis = 0; axis < QOPT_MAX_RANK; axis++)
    strides[axis] = axis < mlirArrayAttrGetNumElements(list)
                        ? qopt_as_dim(mlirArrayAttrGetElement(list, axis))
                        : 0;
  return true;
}

MlirValue qopt_before_dropping_nans(MlirValue value) {
  MlirOperation select = qopt_produced_by(value, QOPT_OP_SELECT);
  if (!qopt_present(select) || !qopt_is_splat_of(qopt_operand(select, 1), 0))
    return QOPT_NO_VALUE;
  MlirOperation test = qopt_produced_by(qopt_operand(select, 0), QOPT_OP_CMPF);
  MlirValue x = qopt_operand(select, 2);
  bool finds_nans = qopt_present(test) &&
                    qopt_int_of(test, "predicate", 0) == QOPT_CMPF_UNORDERED &&
                    qopt_same(qopt_operand(test, 0), x) && qopt_same(qopt_operand(test, 1), x);
  return finds_nans ? x : QOPT_NO_VALUE;
}

bool qopt_target_runs(const qopt_target *target, MlirOperation op, qopt_label *problem) {
  const qopt_runtime_op *hooks = qopt_hooks_of(qopt_kind(op));
  if (!hooks || !target->host)
    return true;
  *problem = qopt_labelf("qopt has no GPU kernel for %s", hooks->plural);
  return false;
}

int qopt_cost_of(MlirOperation op) {
  qopt_op_kind kind = qopt_kind(op);
  const qopt_op_info *info = qopt_op_describe(kind);
  if (info->op_class != QOPT_CLASS_ELEMENTWISE || kind == QOPT_OP_BITCAST)
    return info->cost;
  qopt_format from = qopt_format_of(qopt_operand(op, 0)), to = qopt_format_of(qopt_result(op));
  int rounding = qopt_format_is_float(to) && qopt_format_bits(to) < 32 ? 5 : 0;
  if (kind != QOPT_OP_CAST)
    return info->cost + (kind == QOPT_OP_SELECT ? 0 : rounding);
  bool decodes = qopt_format_is_float(from) && qopt_format_bits(from) <= 8;
  if (from == to || qopt_format_contains(to, from))
    return from == to ? 0 : decodes ? 8 : !qopt_format_is_float(from);
  return info->cost + rounding * (qopt_format_bits(to) <= 8 ? 2 : 1);
}

const char *qopt_origin_name(MlirOperation op) {
  MlirLocation location = mlirOperationGetLocation(op);
  if (mlirLocationIsACallSite(location) &&
      mlirLocationIsAName(mlirLocationCallSiteGetCaller(location))) {
    const char *name =
        mlirIdentifierStr(mlirLocationNameGetName(mlirLocationCallSiteGetCaller(location))).data;
    if (qopt_kind_named(name) != QOPT_OP_UNKNOWN)
      return name;
  }
  return qopt_op_name(op);
}

MlirLocation qopt_expansion_location(MlirOperation op) {
  MlirContext mlir = mlirOperationGetContext(op);
  return mlirLocationCallSiteGet(
      mlirOperationGetLocation(op),
      mlirLocationNameGet(mlir, qopt_str(qopt_op_name(op)), mlirLocationUnknownGet(mlir)));
}
