// The walk, and the checks on modules, functions and types.
#include "dialect/verify.h"

#include "dialect/function.h"
#include "dialect/requirements.h"
#include "dialect/runtime_op.h"
#include "dialect/verify_ops.h"

#include <inttypes.h>
#include <string.h>

enum { REMEMBERED_TYPES = 61 };

typedef struct verifier {
  bool ok;
  bool in_entry; ///< Kernels inherit their caller's sizes, so only an entry's can be checked.
  qopt_sizes sizes;
  /// Types that have passed in this function, each in the slot that its address gives.
  MlirType sound_types[REMEMBERED_TYPES];
} verifier;

static bool verify_dim(const verifier *v, MlirOperation op, qopt_dim dim) {
  if (!v->in_entry || qopt_dim_is_static(dim) || qopt_size_index(&v->sizes, dim) >= 0)
    return true;
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  for (int t = 0; t < polynomial.num_terms; t++) {
    for (int i = 0; i < polynomial.terms[t].num_factors; i++) {
      qopt_dim factor = polynomial.terms[t].factors[i].of;
      if (factor == dim && v->sizes.has_more)
        return qopt_op_error(op, "uses the size '%s', past the limit of %d dynamic sizes",
                             qopt_print_dim(dim).text, QOPT_MAX_SIZES);
      if (factor == dim)
        return qopt_op_error(op, "uses the size '%s', which no argument's shape gives",
                             qopt_print_dim(dim).text);
      if (!verify_dim(v, op, factor))
        return false;
    }
  }
  return true;
}

static bool verify_value(verifier *v, MlirOperation op, MlirValue value) {
  MlirType type = mlirValueGetType(value);
  MlirType *remembered = &v->sound_types[(uintptr_t)type.ptr % REMEMBERED_TYPES];
  if (qopt_same(*remembered, type))
    return true;
  const char *problem = qopt_type_problem(type);
  if (problem)
    return qopt_op_error(op, "cannot use %s: %s", qopt_print_type(type).text, problem);
  qopt_shape shape = qopt_type_shape(type);
  for (int axis = 0; axis < shape.rank; axis++)
    if (!verify_dim(v, op, shape.dims[axis]))
      return false;
  *remembered = type;
  return true;
}

static bool verify_attr_dims(const verifier *v, MlirOperation op) {
  MlirAttribute strides = qopt_attr(op, "strides");
  switch (qopt_kind(op)) {
  case QOPT_OP_SPLAT:
    return verify_dim(v, op, qopt_as_dim(qopt_attr(op, "value")));
  case QOPT_OP_SLICE:
    return verify_dim(v, op, qopt_as_dim(qopt_attr(op, "start")));
  case QOPT_OP_STRIDED:
    for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(strides); i++)
      if (!verify_dim(v, op, qopt_as_dim(mlirArrayAttrGetElement(strides, i))))
        return false;
    return true;
  default:
    return true;
  }
}

static bool verify_op(verifier *v, MlirOperation op, qopt_op_class op_class) {
  for (int i = 0; i < qopt_num_operands(op); i++)
    if (!verify_value(v, op, qopt_operand(op, i)))
      return false;
  if (!verify_value(v, op, qopt_result(op)))
    return false;
  if (op_class == QOPT_CLASS_LIBRARY)
    return qopt_hooks_of(qopt_kind(op))->verify(op);
  return (op_class == QOPT_CLASS_QUANTIZER ? qopt_verify_quantized_op(op)
                                           : qopt_verify_math_op(op)) &&
         verify_attr_dims(v, op);
}

static bool verify_updates(MlirOperation function) {
  MlirType type = mlirTypeAttrGetValue(qopt_attr(function, "function_type"));
  for (int i = 0; i < mlirFunctionTypeGetNumResults(type); i++) {
    int argument = qopt_result_updates(function, i);
    if (argument < 0)
      continue;
    if (argument >= mlirFunctionTypeGetNumInputs(type) ||
        !mlirTypeEqual(mlirFunctionTypeGetInput(type, argument),
                       mlirFunctionTypeGetResult(type, i)))
      return qopt_op_error(function, "result %d updates argument %d, which must have its type", i,
                           argument);
    for (int earlier = 0; earlier < i; earlier++)
      if (qopt_result_updates(function, earlier) == argument)
        return qopt_op_error(function, "updates argument %d twice", argument);
  }
  return true;
}

static bool verify_requirements(const verifier *v, MlirOperation function) {
  for (int i = 0; i < qopt_num_requirements(function); i++) {
    qopt_dim size = qopt_requirement_of(function, i).size;
    if (qopt_dim_is_static(size))
      return qopt_op_error(function, "needs dictionaries with a dynamic 'size' as qopt.requires");
    if (!verify_dim(v, function, size))
      return false;
  }
  return true;
}

static bool verify_version(MlirOperation op) {
  int64_t version = qopt_int_of(op, "qopt.version", qopt_has_attr(op, "qopt.version") ? 0 : 1);
  if (version < 1)
    return qopt_op_error(op, "has a qopt.version that is not a positive integer");
  return version <= QOPT_IR_VERSION ||
         qopt_op_error(op, "is qopt IR version %" PRId64 ", but this qopt reads up to %d", version,
                       QOPT_IR_VERSION);
}

/// An op that qopt does not know may make a tensor whose `?` no argument has.
static void admit_unnamed_size(verifier *v, MlirOperation op) {
  qopt_dim unnamed = qopt_dim_parse(mlirOperationGetContext(op), "_");
  if (qopt_size_index(&v->sizes, unnamed) < 0 && v->sizes.count < QOPT_MAX_SIZES)
    v->sizes.names[v->sizes.count++] = unnamed;
}

static MlirWalkResult visit(MlirOperation op, void *state) {
  verifier *v = state;
  qopt_op_kind kind = qopt_kind(op);
  qopt_op_class op_class = qopt_op_describe(kind)->op_class;
  if (kind == QOPT_OP_FUNC) {
    memset(v->sound_types, 0, sizeof v->sound_types);
    v->in_entry = qopt_is_entry(op);
    if (v->in_entry)
      qopt_function_sizes(op, &v->sizes);
    v->ok &= verify_updates(op) && verify_requirements(v, op);
  } else if (op_class != QOPT_CLASS_OTHER) {
    v->ok &= verify_op(v, op, op_class);
  } else if (v->in_entry && kind == QOPT_OP_UNKNOWN) {
    admit_unnamed_size(v, op);
  }
  return MlirWalkResultAdvance;
}

bool qopt_verify(MlirOperation root) {
  verifier v = {.ok = verify_version(root)};
  if (v.ok)
    mlirOperationWalk(root, visit, &v, MlirWalkPreOrder);
  return v.ok;
}
