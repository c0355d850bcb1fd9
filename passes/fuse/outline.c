#include "dialect/function.h"
#include "passes/fuse/fuse.h"

#include <string.h>

typedef struct member {
  const void *key;
} member;

static bool is_used_outside(member *members, MlirValue value) {
  QOPT_EACH_USE(use, value)
    if (hmgeti(members, mlirOpOperandGetOwner(use).ptr) < 0)
      return true;
  return false;
}

static int index_in(const MlirValue *values, MlirValue value) {
  for (int i = 0; i < arrlen(values); i++)
    if (qopt_same(values[i], value))
      return i;
  return -1;
}

/// `{qopt.strides = [...]}` for an operand of a placed op, and otherwise `{}`.
static MlirAttribute result_attrs(MlirContext mlir, MlirValue result) {
  MlirOperation user = qopt_only_user(result);
  if (!qopt_is_placed(user))
    return mlirDictionaryAttrGet(mlir, 0, NULL);
  qopt_layout whole = qopt_dense_layout(qopt_result(user));
  MlirAttribute strides[QOPT_MAX_RANK];
  bool transposes = qopt_kind(user) == QOPT_OP_TRANSPOSE;
  for (int axis = 0; axis < whole.shape.rank; axis++)
    strides[transposes ? qopt_permutation_of(user).from[axis] : axis] =
        qopt_dim_attr(mlir, whole.strides[axis]);
  MlirNamedAttribute entry =
      qopt_named("qopt.strides", mlirArrayAttrGet(mlir, whole.shape.rank, strides));
  return mlirDictionaryAttrGet(mlir, 1, &entry);
}

static void describe_kernel(MlirOperation kernel, const qopt_cluster *cluster,
                            const MlirValue *inputs) {
  MlirContext mlir = mlirOperationGetContext(kernel);
  int epilogue = index_in(inputs, cluster->epilogue_of);
  MlirNamedAttribute fields[] = {qopt_named("rows", qopt_dim_attr(mlir, cluster->rows)),
                                 qopt_named("epilogue", qopt_int_attr(mlir, epilogue))};
  qopt_set_attr(kernel, "qopt.kernel", mlirDictionaryAttrGet(mlir, epilogue < 0 ? 1 : 2, fields));
  qopt_set_attr(kernel, "sym_visibility", qopt_string_attr(mlir, "private"));
}

/// Names a new kernel, or erases it in favour of an equal one. Returns the symbol to call.
static MlirAttribute register_kernel(MlirOperation kernel, MlirOperation caller,
                                     qopt_kernel_names **names) {
  char *text = NULL;
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsUseLocalScope(flags);
  mlirOpPrintingFlagsAssumeVerified(flags);
  mlirOperationPrintWithFlags(kernel, flags, qopt_append_text, &text);
  mlirOpPrintingFlagsDestroy(flags);
  arrput(text, '\0');
  MlirAttribute symbol = shget(*names, text);
  if (qopt_present(symbol)) {
    mlirOperationDestroy(kernel);
  } else {
    MlirContext mlir = mlirOperationGetContext(kernel);
    qopt_label name = qopt_labelf("%.200s_kernel%td", qopt_function_name(caller), shlen(*names));
    qopt_set_attr(kernel, "sym_name", qopt_string_attr(mlir, name.text));
    symbol = mlirFlatSymbolRefAttrGet(mlir, qopt_str(name.text));
    shput(*names, text, symbol);
  }
  arrfree(text);
  return symbol;
}

/// A kernel can fail only in a gather, so that is the place to report for it.
static MlirLocation location_of(const qopt_cluster *cluster) {
  for (ptrdiff_t i = 0; i < arrlen(cluster->ops); i++)
    if (qopt_kind(cluster->ops[i]) == QOPT_OP_GATHER)
      return mlirOperationGetLocation(cluster->ops[i]);
  return mlirOperationGetLocation(arrlast(cluster->ops));
}

static void outline_kernel(qopt_builder *b, MlirOperation caller, const qopt_cluster *cluster,
                           qopt_kernel_names **names) {
  b->loc = location_of(cluster);
  qopt_builder in_module = qopt_builder_at_end(b->context, mlirOperationGetBlock(caller), b->loc);
  qopt_builder body = qopt_function_begin(&in_module, "kernel");
  member *members = NULL;
  MlirValue *inputs = NULL;
  for (ptrdiff_t i = 0; i < arrlen(cluster->ops); i++) {
    MlirOperation op = cluster->ops[i];
    for (int k = 0; k < qopt_num_operands(op); k++) {
      MlirValue operand = qopt_operand(op, k);
      if (hmgeti(members, qopt_producer(operand).ptr) >= 0)
        continue;
      if (index_in(inputs, operand) < 0) {
        arrput(inputs, operand);
        qopt_function_add_argument(&body, mlirValueGetType(operand), NULL);
      }
      mlirOperationSetOperand(op, k, mlirBlockGetArgument(body.block, index_in(inputs, operand)));
    }
    hmputs(members, (member){op.ptr});
    mlirOperationRemoveFromParent(op);
    qopt_insert(&body, op);
  }

  qopt_function_result *results = NULL;
  MlirType *types = NULL;
  MlirAttribute *attrs = NULL;
  for (ptrdiff_t i = 0; i < arrlen(cluster->ops); i++) {
    MlirValue value = qopt_result(cluster->ops[i]);
    if (is_used_outside(members, value)) {
      arrput(results, ((qopt_function_result){value, NULL, -1}));
      arrput(types, mlirValueGetType(value));
      arrput(attrs, result_attrs(b->mlir, value));
    }
  }
  int count = (int)arrlen(results);
  MlirOperation call = qopt_build_op(b, &(qopt_op_spec){"func.call", inputs, (int)arrlen(inputs),
                                                        .results = types, .num_results = count});
  for (int i = 0; i < count; i++)
    mlirValueReplaceAllUsesExcept(results[i].value, mlirOperationGetResult(call, i),
                                  arrlen(cluster->ops), cluster->ops);

  MlirOperation kernel = qopt_function_finish(&body, results, count);
  qopt_set_attr(kernel, "res_attrs", mlirArrayAttrGet(b->mlir, count, attrs));
  describe_kernel(kernel, cluster, inputs);
  qopt_set_attr(call, "callee", register_kernel(kernel, caller, names));
  hmfree(members);
  arrfree(inputs);
  arrfree(results);
  arrfree(types);
  arrfree(attrs);
}

void qopt_outline(qopt_context *context, MlirOperation function, qopt_cluster *clusters,
                  qopt_kernel_names **names) {
  qopt_builder b = qopt_builder_before(context, mlirBlockGetTerminator(qopt_body(function)));
  for (ptrdiff_t i = 0; i < arrlen(clusters); i++) {
    if (clusters[i].is_kernel)
      outline_kernel(&b, function, &clusters[i], names);
    else if (!qopt_same(clusters[i].ops[0], b.before))
      mlirOperationMoveBefore(clusters[i].ops[0], b.before);
    arrfree(clusters[i].ops);
  }
  arrfree(clusters);
}
