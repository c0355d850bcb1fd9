// qopt-resolve-autocast: each linear inside a region gets the quantizers of its operands' roles,
// and the regions go. A linear is a float qopt.matmul by a matrix, of operands that are not
// quantized already; its `gemm` says which of a layer's products it is, by default "fprop".
//
//   autocast_enter {recipe = "mxfp8"}        %a = dequantize(quantize(%x, scale(%x)))
//   %y = matmul(%x, transpose(%w))      =>   %b = dequantize(quantize(%w, scale(%w)))
//   autocast_exit                            %y = matmul(%a, transpose(%b))
//
// An entry that follows its caller is first copied for each recipe: see runtime/module/autocast.h.
#include "runtime/module/autocast.h"

#include "dialect/function.h"
#include "dialect/operand.h"
#include "dialect/quantized.h"
#include "passes/passes.h"
#include "runtime/recipe.h"

#include <string.h>

typedef struct region {
  MlirOperation enter;       ///< Null for the caller's.
  const qopt_recipe *recipe; ///< NULL if it is disabled.
  MlirValue step;
} region;

// ---- Recipes in the IR ----

static bool read_roles(MlirOperation op, MlirAttribute roles, qopt_quantizer *quantizers) {
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(roles); i++) {
    MlirNamedAttribute entry = mlirDictionaryAttrGetElement(roles, i);
    const char *name = mlirIdentifierStr(entry.name).data;
    int role = 0;
    while (role < QOPT_NUM_ROLES && strcmp(qopt_role_name(role), name) != 0)
      role++;
    qopt_label problem;
    if (role == QOPT_NUM_ROLES)
      return qopt_op_error(op, "has a recipe with the role '%s', not input, weight or grad_output",
                           name);
    if (!qopt_quantizer_from_attr(entry.attribute, &quantizers[role], &problem))
      return qopt_op_error(op, "has a recipe whose '%s' %s", name, problem.text);
  }
  return true;
}

/// From a name, a recipe's text, a dictionary of quantizers by role, or nothing for the default.
/// NULL after an error at `op`.
static const qopt_recipe *read_recipe(MlirOperation op, MlirAttribute attr) {
  const qopt_recipe *recipe = NULL;
  qopt_quantizer quantizers[QOPT_NUM_ROLES] = {0};
  bool has_roles = qopt_present(attr) && mlirAttributeIsADictionary(attr);
  if (has_roles && !read_roles(op, attr, quantizers))
    return NULL;
  qopt_status status =
      has_roles ? qopt_recipe_of(quantizers, &recipe)
                : qopt_recipe_get(qopt_present(attr) ? qopt_as_string(attr, "") : NULL, &recipe);
  if (status != QOPT_OK)
    qopt_op_error(op, "has a bad recipe: %s", qopt_last_error());
  else if (recipe->has_state)
    qopt_op_error(op, "has a recipe with state, which a region cannot hold; pass the scales as "
                      "arguments to qopt.quantize, and return them with qopt.updates");
  else
    return recipe;
  return NULL;
}

// ---- Linears ----

static bool is_quantized(MlirValue x) {
  MlirOperation op = qopt_producer(x);
  if (qopt_kind(op) == QOPT_OP_CAST || qopt_class(op) == QOPT_CLASS_VIEW)
    return is_quantized(qopt_operand(op, 0));
  return qopt_kind(op) == QOPT_OP_DEQUANTIZE || qopt_format_bits(qopt_format_of(x)) <= 8;
}

/// The layer's matrix that is operand `side` of the product, before any transpose.
static MlirValue matrix_of(qopt_builder *b, MlirOperation matmul, int side, bool is_transposed) {
  MlirValue x = qopt_operand(matmul, side);
  qopt_shape shape = qopt_shape_of(x);
  x = qopt_reshape(
      b, x, (qopt_shape){2, {qopt_shape_span(shape, 0, shape.rank - 1), qopt_last_dim(shape)}});
  MlirOperation transpose = qopt_produced_by(x, QOPT_OP_TRANSPOSE);
  if (!is_transposed)
    return x;
  return qopt_present(transpose) && qopt_permutation_of(transpose).from[0] == 1
             ? qopt_operand(transpose, 0)
             : qopt_transpose_matrix(b, x);
}

static bool quantize_linear(qopt_context *context, MlirOperation matmul, region in) {
  static const qopt_operand_role roles[][2] = {[QOPT_FPROP] = {QOPT_INPUT, QOPT_WEIGHT},
                                               [QOPT_DGRAD] = {QOPT_GRAD_OUTPUT, QOPT_WEIGHT},
                                               [QOPT_WGRAD] = {QOPT_GRAD_OUTPUT, QOPT_INPUT}};
  qopt_gemm gemm =
      qopt_has_attr(matmul, "gemm") ? qopt_gemm_named(qopt_string_of(matmul, "gemm")) : QOPT_FPROP;
  if (gemm == QOPT_GEMM_UNKNOWN)
    return qopt_op_error(matmul, "has a 'gemm' that is not \"fprop\", \"dgrad\" or \"wgrad\"");
  if (!in.recipe || qopt_shape_of(qopt_operand(matmul, 1)).rank != 2)
    return true;
  if (is_quantized(qopt_operand(matmul, 0)) || is_quantized(qopt_operand(matmul, 1))) {
    qopt_note_declined(context, "autocast", matmul, "an operand is quantized already");
    return true;
  }
  qopt_builder b = qopt_builder_before(context, matmul);
  qopt_copy copies[2];
  for (int side = 0; side < 2; side++) {
    bool is_columnwise = qopt_gemm_is_columnwise(gemm, side);
    copies[side] = qopt_copy_under(in.recipe->quantizers[roles[gemm][side]], is_columnwise);
    qopt_copy_quantize(&b, &copies[side], matrix_of(&b, matmul, side, is_columnwise == (side == 0)),
                       QOPT_NO_VALUE, in.step);
  }
  qopt_note_applied(context, "autocast", matmul);
  MlirValue product = qopt_copy_product(&b, &copies[0], &copies[1]);
  qopt_replace_op(matmul, qopt_reshape(&b, product, qopt_shape_of(qopt_result(matmul))));
  return true;
}

// ---- Regions ----

static bool read_region(MlirOperation enter, region *opened) {
  *opened = (region){enter, .step = qopt_operand(enter, 0)};
  MlirValue step = opened->step;
  if (qopt_present(step) && (qopt_type_problem(mlirValueGetType(step)) ||
                             qopt_format_of(step) != QOPT_I64 || qopt_count_of(step) != 1))
    return qopt_op_error(enter, "takes its step as one i64");
  if (qopt_has_attr(enter, "disabled"))
    return true;
  opened->recipe = read_recipe(enter, qopt_attr(enter, "recipe"));
  return opened->recipe;
}

/// `outer` is the caller's recipe, or NULL.
static bool resolve(qopt_context *context, MlirOperation function, const qopt_recipe *outer) {
  region *open = NULL;
  arrput(open, ((region){.recipe = outer}));
  bool ok = true;
  QOPT_EACH_OP(op, qopt_body(function)) {
    qopt_op_kind kind = ok ? qopt_kind(op) : QOPT_OP_UNKNOWN;
    if (kind == QOPT_OP_AUTOCAST_ENTER) {
      ok = read_region(op, arraddnptr(open, 1));
    } else if (kind == QOPT_OP_AUTOCAST_EXIT && arrlen(open) == 1) {
      ok = qopt_op_error(op, "leaves a region that was never entered");
    } else if (kind == QOPT_OP_AUTOCAST_EXIT) {
      mlirOperationDestroy(arrpop(open).enter);
      mlirOperationDestroy(op);
    } else if (kind == QOPT_OP_MATMUL) {
      ok = quantize_linear(context, op, arrlast(open));
    }
  }
  if (ok && arrlen(open) > 1)
    ok = qopt_op_error(arrlast(open).enter, "enters a region that is never left");
  arrfree(open);
  return ok;
}

static bool add_variant(qopt_context *context, MlirOperation function, const qopt_recipe *recipe) {
  qopt_label name = qopt_labelf("%s" QOPT_VARIANT_INFIX QOPT_VARIANT_HASH,
                                qopt_function_name(function), recipe->hash);
  QOPT_EACH_FUNCTION(other, mlirOperationGetParentOperation(function))
    if (strcmp(qopt_function_name(other), name.text) == 0)
      return qopt_op_error(function, "follows the same recipe twice");
  MlirOperation variant = mlirOperationClone(function);
  qopt_set_attr(variant, "sym_name", qopt_string_attr(context->mlir, name.text));
  mlirBlockInsertOwnedOperationAfter(mlirOperationGetBlock(function), function, variant);
  return resolve(context, variant, recipe);
}

static bool add_variants(qopt_context *context, MlirOperation function, MlirAttribute recipes) {
  if (!qopt_present(recipes) || !qopt_is_entry(function))
    return true;
  if (!mlirAttributeIsAArray(recipes))
    return qopt_op_error(function, "needs an array of recipes as " QOPT_FOLLOWS_AUTOCAST);
  for (intptr_t i = mlirArrayAttrGetNumElements(recipes) - 1; i >= 0; i--) {
    const qopt_recipe *recipe = read_recipe(function, mlirArrayAttrGetElement(recipes, i));
    if (!recipe || !add_variant(context, function, recipe))
      return false;
  }
  return true;
}

static MlirWalkResult refuse_leftover(MlirOperation op, void *ok) {
  qopt_op_kind kind = qopt_kind(op);
  if (kind != QOPT_OP_AUTOCAST_ENTER && kind != QOPT_OP_AUTOCAST_EXIT)
    return MlirWalkResultAdvance;
  *(bool *)ok = qopt_op_error(op, "must be directly in the body of a function that has one block");
  return MlirWalkResultInterrupt;
}

bool qopt_pass_resolve_autocast(qopt_context *context, MlirOperation module) {
  MlirAttribute recipes = qopt_attr(module, QOPT_FOLLOWS_AUTOCAST);
  mlirOperationRemoveAttributeByName(module, qopt_str(QOPT_FOLLOWS_AUTOCAST));
  QOPT_EACH_GRAPH(function, module)
    if (!add_variants(context, function, recipes) || !resolve(context, function, NULL))
      return false;
  bool ok = true;
  mlirOperationWalk(module, refuse_leftover, &ok, MlirWalkPreOrder);
  return ok;
}
