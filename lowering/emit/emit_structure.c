// Memory, control flow, functions and globals: the second half of emit.h.
#include "lowering/target/hooks.h"

#include <mlir-c/Dialect/LLVM.h>
#include <string.h>

static MlirAttribute parsed(const qopt_emitter *e, const char *text) {
  return mlirAttributeParseGet(e->b.mlir, qopt_str(text));
}

// ---- Memory ----

MlirValue emit_stack_slot(qopt_emitter *e, MlirType element, int64_t count) {
  qopt_builder here = e->b;
  e->b.block = e->entry;
  e->b.before = mlirBlockGetFirstOperation(e->entry);
  MlirValue slot =
      qopt_build(&e->b, "llvm.alloca", QOPT_OPERANDS(emit_i64(e, count)), QOPT_RESULT(e->ptr),
                 .attrs = {{"elem_type", mlirTypeAttrGet(element)},
                           {"alignment", qopt_int_attr(e->b.mlir, 64)}});
  e->b = here;
  return slot;
}

MlirValue emit_address(qopt_emitter *e, MlirValue base, MlirType element, MlirValue index) {
  const int32_t is_an_operand = INT32_MIN;
  return qopt_build(
      &e->b, "llvm.getelementptr", QOPT_OPERANDS(base, index),
      QOPT_RESULT(shaped_like(index, e->ptr)),
      .attrs = {{"elem_type", mlirTypeAttrGet(element)},
                {"rawConstantIndices", mlirDenseI32ArrayGet(e->b.mlir, 1, &is_an_operand)}});
}

static int least_alignment(const qopt_emitter *e, MlirType type) {
  if (!e->target->aligns_elements)
    return 1;
  return bytes_of_type(mlirTypeIsAVector(type) ? mlirShapedTypeGetElementType(type) : type);
}

static int vector_alignment(MlirType type) {
  return bytes_of_type(type) < 16 ? bytes_of_type(type) : 16;
}

static MlirValue every_lane(qopt_emitter *e, MlirValue address, MlirValue mask) {
  return qopt_present(mask) || !lanes_of(address) ? mask
                                                  : emit_int(e, shaped_like(address, e->i1), 1);
}

static MlirValue load(qopt_emitter *e, MlirType type, MlirValue address, MlirValue mask,
                      int alignment) {
  if (!qopt_present(mask))
    return qopt_build(&e->b, "llvm.load", QOPT_OPERANDS(address), QOPT_RESULT(type),
                      .attrs = {{"alignment", mlirIntegerAttrGet(e->i64, alignment)}});
  MlirValue zero = qopt_build(&e->b, "llvm.mlir.zero", QOPT_RESULT(type));
  return qopt_build(&e->b, lanes_of(address) ? "llvm.intr.masked.gather" : "llvm.intr.masked.load",
                    QOPT_OPERANDS(address, mask, zero), QOPT_RESULT(type),
                    .attrs = {{"alignment", mlirIntegerAttrGet(e->i32, alignment)}});
}

static void store(qopt_emitter *e, MlirValue value, MlirValue address, MlirValue mask,
                  int alignment) {
  const char *name = !qopt_present(mask) ? "llvm.store"
                     : lanes_of(address) ? "llvm.intr.masked.scatter"
                                         : "llvm.intr.masked.store";
  MlirAttribute bytes = mlirIntegerAttrGet(qopt_present(mask) ? e->i32 : e->i64, alignment);
  qopt_build_op(&e->b, &(qopt_op_spec){name, QOPT_OPERANDS(value, address, mask),
                                       .attrs = {{"alignment", bytes}}});
}

MlirValue emit_load(qopt_emitter *e, MlirType type, MlirValue address, MlirValue mask) {
  if (qopt_present(mask) && !lanes_of(address) && e->target->hooks->load_masked)
    return e->target->hooks->load_masked(e, type, address, mask);
  return load(e, type, address, every_lane(e, address, mask), least_alignment(e, type));
}

void emit_store(qopt_emitter *e, MlirValue value, MlirValue address, MlirValue mask) {
  if (qopt_present(mask) && !lanes_of(address) && e->target->hooks->store_masked)
    e->target->hooks->store_masked(e, value, address, mask);
  else
    store(e, value, address, every_lane(e, address, mask), least_alignment(e, type_of(value)));
}

MlirValue emit_load_aligned(qopt_emitter *e, MlirType type, MlirValue address) {
  return load(e, type, address, QOPT_NO_VALUE, vector_alignment(type));
}

void emit_store_aligned(qopt_emitter *e, MlirValue value, MlirValue address) {
  store(e, value, address, QOPT_NO_VALUE, vector_alignment(type_of(value)));
}

void emit_prefetch(qopt_emitter *e, MlirValue address) {
  qopt_build_op(&e->b, &(qopt_op_spec){"llvm.intr.prefetch", QOPT_OPERANDS(address),
                                       .attrs = {{"rw", mlirIntegerAttrGet(e->i32, 0)},
                                                 {"hint", mlirIntegerAttrGet(e->i32, 2)},
                                                 {"cache", mlirIntegerAttrGet(e->i32, 1)}}});
}

MlirValue emit_load_word(qopt_emitter *e, MlirType type, MlirValue words, int64_t index) {
  return emit_load(e, type, emit_address(e, words, e->i64, emit_i64(e, index)), QOPT_NO_VALUE);
}

void emit_fields(qopt_emitter *e, MlirValue *values, const void *fields, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(qopt_dim); i++)
    values[i] = emit_dim(e, ((const qopt_dim *)fields)[i]);
}

MlirValue emit_words(qopt_emitter *e, const MlirValue *values, int count) {
  MlirValue words = emit_stack_slot(e, e->i64, count);
  for (int i = 0; i < count; i++)
    emit_store(e, qopt_present(values[i]) ? values[i] : emit_i64(e, 0),
               emit_address(e, words, e->i64, emit_i64(e, i)), QOPT_NO_VALUE);
  return words;
}

// ---- Control ----

qopt_scope emit_for(qopt_emitter *e, MlirValue begin, MlirValue end, int64_t step) {
  MlirOperation loop =
      qopt_build_op(&e->b, &(qopt_op_spec){"scf.for", QOPT_OPERANDS(begin, end, emit_i64(e, step)),
                                           .num_regions = 1});
  e->b.block = qopt_add_block(loop, 0, &e->i64, 1);
  return (qopt_scope){loop, mlirBlockGetArgument(e->b.block, 0)};
}

void emit_unroll(qopt_emitter *e, qopt_scope loop) {
  qopt_set_attr(loop.op, "loop_annotation",
                parsed(e, "#llvm.loop_annotation<unroll = <full = true>>"));
}

qopt_scope emit_if(qopt_emitter *e, MlirValue condition) {
  MlirOperation branch =
      qopt_build_op(&e->b, &(qopt_op_spec){"scf.if", QOPT_OPERANDS(condition), .num_regions = 2});
  e->b.block = qopt_add_block(branch, 0, NULL, 0);
  return (qopt_scope){branch};
}

void emit_end(qopt_emitter *e, qopt_scope scope) {
  qopt_build_op(&e->b, &(qopt_op_spec){"scf.yield"});
  e->b.block = mlirOperationGetBlock(scope.op);
}

// ---- Functions and globals ----

static MlirOperation declare(const qopt_emitter *e, const char *name, qopt_signature signature) {
  MlirType result =
      qopt_present(signature.result) ? signature.result : mlirLLVMVoidTypeGet(e->b.mlir);
  MlirType type = mlirLLVMFunctionTypeGet(result, signature.count, signature.parameters, false);
  qopt_builder in_module = qopt_builder_at_end(e->b.context, e->module, e->b.loc);
  return qopt_build_op(&in_module,
                       &(qopt_op_spec){"llvm.func", .num_regions = 1,
                                       .attrs = {{"sym_name", qopt_string_attr(e->b.mlir, name)},
                                                 {"function_type", mlirTypeAttrGet(type)}}});
}

static void mark_pointers_distinct(const qopt_emitter *e, MlirOperation function,
                                   qopt_signature signature) {
  MlirAttribute *attrs = NULL, distinct = parsed(e, "{llvm.noalias}"), none = parsed(e, "{}");
  for (int i = 0; i < signature.count; i++)
    arrput(attrs, qopt_same(signature.parameters[i], e->ptr) ? distinct : none);
  qopt_set_attr(function, "arg_attrs", mlirArrayAttrGet(e->b.mlir, signature.count, attrs));
  arrfree(attrs);
}

qopt_emitter emit_function(const qopt_emitter *outer, const char *name, qopt_signature signature,
                           qopt_function_style style) {
  MlirOperation function = declare(outer, name, signature);
  MlirAttribute unit = mlirUnitAttrGet(outer->b.mlir);
  qopt_set_attr(function, "no_unwind", unit);
  if (style == QOPT_FUNCTION_STAGE || style == QOPT_FUNCTION_ENTRY)
    qopt_set_attr(function, "optimize_none", unit);
  if (style == QOPT_FUNCTION_GPU_KERNEL)
    qopt_set_attr(function, "CConv", parsed(outer, "#llvm.cconv<ptx_kernelcc>"));
  else if (style != QOPT_FUNCTION_ENTRY)
    qopt_set_attr(function, "linkage", parsed(outer, "#llvm.linkage<internal>"));
  if (style != QOPT_FUNCTION_PLAIN)
    qopt_set_attr(function, "no_inline", unit);
  if (style == QOPT_FUNCTION_KERNEL || style == QOPT_FUNCTION_GPU_KERNEL)
    mark_pointers_distinct(outer, function, signature);

  qopt_emitter e = *outer;
  e.entry = qopt_add_block(function, 0, signature.parameters, signature.count);
  e.b = qopt_builder_at_end(outer->b.context, e.entry, outer->b.loc);
  return e;
}

void emit_return(qopt_emitter *e, MlirValue value) {
  qopt_build_op(&e->b, &(qopt_op_spec){"llvm.return", QOPT_OPERANDS(value)});
}

MlirValue emit_call(qopt_emitter *e, const char *name, MlirType result, const MlirValue *arguments,
                    int count) {
  MlirContext mlir = e->b.mlir;
  MlirOperation call = qopt_build_op(
      &e->b,
      &(qopt_op_spec){
          "llvm.call", arguments, count, .results = &result, .num_results = qopt_present(result),
          .attrs = {{"callee", mlirFlatSymbolRefAttrGet(mlir, qopt_str(name))},
                    {"operandSegmentSizes", mlirDenseI32ArrayGet(mlir, 2, (int32_t[]){count, 0})},
                    {"op_bundle_sizes", mlirDenseI32ArrayGet(mlir, 0, NULL)}}});
  return qopt_present(result) ? qopt_result(call) : QOPT_NO_VALUE;
}

static bool is_declaration(MlirOperation op) {
  return strcmp(qopt_op_name(op), "llvm.func") == 0 && !qopt_present(qopt_body(op));
}

MlirValue emit_runtime_call(qopt_emitter *e, const char *name, MlirType result,
                            const MlirValue *arguments, int count) {
  // Declarations are kept at the top of the module, which keeps this search short.
  MlirOperation op = mlirBlockGetFirstOperation(e->module);
  while (is_declaration(op) && strcmp(qopt_function_name(op), name) != 0)
    op = qopt_next_op(op);
  if (!is_declaration(op)) {
    MlirType *types = NULL;
    for (int i = 0; i < count; i++)
      arrput(types, type_of(arguments[i]));
    mlirOperationMoveBefore(declare(e, name, (qopt_signature){result, types, count}), op);
    arrfree(types);
  }
  return emit_call(e, name, result, arguments, count);
}

MlirValue emit_address_of(qopt_emitter *e, const char *symbol) {
  return qopt_build(
      &e->b, "llvm.mlir.addressof", QOPT_RESULT(e->ptr),
      .attrs = {{"global_name", mlirFlatSymbolRefAttrGet(e->b.mlir, qopt_str(symbol))}});
}

MlirValue emit_string(qopt_emitter *e, const char *text) {
  qopt_label symbol = qopt_labelf("qopt.text.%d", (*e->num_strings)++);
  MlirContext mlir = e->b.mlir;
  size_t size = strlen(text) + 1;
  qopt_builder in_module = qopt_builder_at_end(e->b.context, e->module, e->b.loc);
  qopt_build_op(
      &in_module,
      &(qopt_op_spec){
          "llvm.mlir.global", .num_regions = 1,
          .attrs = {{"sym_name", qopt_string_attr(mlir, symbol.text)},
                    {"global_type", mlirTypeAttrGet(mlirLLVMArrayTypeGet(e->i8, size))},
                    {"constant", mlirUnitAttrGet(mlir)},
                    {"linkage", parsed(e, "#llvm.linkage<private>")},
                    {"value", mlirStringAttrGet(mlir, mlirStringRefCreate(text, size))}}});
  return emit_address_of(e, symbol.text);
}
