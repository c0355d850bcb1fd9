// Types, constants and arithmetic. emit_structure.c has the rest of emit.h.
#include "lowering/emit/emit.h"

enum { MAX_LANES = 128 };

void emit_init(qopt_emitter *e, qopt_context *context, MlirOperation module,
               const qopt_target *target, int *num_strings) {
  MlirContext mlir = context->mlir;
  *e = (qopt_emitter){
      .b = qopt_builder_at_end(context, qopt_body(module), mlirOperationGetLocation(module)),
      .target = target,
      .i1 = mlirIntegerTypeGet(mlir, 1),
      .i8 = mlirIntegerTypeGet(mlir, 8),
      .i16 = mlirIntegerTypeGet(mlir, 16),
      .i32 = mlirIntegerTypeGet(mlir, 32),
      .i64 = mlirIntegerTypeGet(mlir, 64),
      .f32 = mlirF32TypeGet(mlir),
      .f64 = mlirF64TypeGet(mlir),
      .ptr = mlirTypeParseGet(mlir, qopt_str("!llvm.ptr")),
      .module = qopt_body(module),
      .num_strings = num_strings};
}

// ---- Types ----

MlirType vector_of(MlirType element, int lanes) {
  return mlirVectorTypeGet(1, (int64_t[]){lanes}, element);
}

int lanes_of(MlirValue value) {
  return mlirTypeIsAVector(type_of(value)) ? (int)mlirShapedTypeGetDimSize(type_of(value), 0) : 0;
}

static MlirType element_type(MlirType type) {
  return mlirTypeIsAVector(type) ? mlirShapedTypeGetElementType(type) : type;
}

MlirType element_of(MlirValue value) {
  return element_type(type_of(value));
}

MlirType shaped_like(MlirValue like, MlirType element) {
  return lanes_of(like) ? vector_of(element, lanes_of(like)) : element;
}

bool is_float(MlirValue value) {
  return mlirTypeIsAFloat(element_of(value));
}

int bytes_of_type(MlirType type) {
  if (mlirTypeIsAVector(type))
    return (int)mlirShapedTypeGetDimSize(type, 0) * bytes_of_type(element_type(type));
  unsigned bits = mlirTypeIsAFloat(type)     ? mlirFloatTypeGetWidth(type)
                  : mlirTypeIsAInteger(type) ? mlirIntegerTypeGetWidth(type)
                                             : 64;
  return (int)(bits + 7) / 8;
}

// ---- Constants ----

static MlirValue constant(qopt_emitter *e, MlirType type, MlirAttribute element) {
  MlirAttribute value =
      mlirTypeIsAVector(type) ? mlirDenseElementsAttrSplatGet(type, element) : element;
  return qopt_build(&e->b, "arith.constant", QOPT_RESULT(type), .attrs = {{"value", value}});
}

MlirValue emit_int(qopt_emitter *e, MlirType type, int64_t value) {
  // MLIR wants the value to fit as unsigned.
  unsigned bits = mlirIntegerTypeGetWidth(element_type(type));
  value &= bits < 64 ? (INT64_C(1) << bits) - 1 : -1;
  return constant(e, type, mlirIntegerAttrGet(element_type(type), value));
}

MlirValue emit_real(qopt_emitter *e, MlirType type, double value) {
  return constant(e, type, mlirFloatAttrDoubleGet(e->b.mlir, element_type(type), value));
}

MlirValue emit_i64(qopt_emitter *e, int64_t value) {
  return emit_int(e, e->i64, value);
}

static MlirValue emit_factor(qopt_emitter *e, qopt_factor factor) {
  if (!factor.divisor) // The verifier has seen to it that every size is in scope.
    return e->size_values[qopt_size_index(e->sizes, factor.of)];
  // A factor's numerator has no negative terms, so unsigned division floors.
  return emit_div(e, emit_dim(e, factor.of), emit_i64(e, factor.divisor));
}

MlirValue emit_dim(qopt_emitter *e, qopt_dim dim) {
  if (qopt_dim_is_static(dim))
    return emit_i64(e, dim);
  qopt_polynomial polynomial = qopt_dim_expand(dim);
  MlirValue sum = QOPT_NO_VALUE;
  for (int t = 0; t < polynomial.num_terms; t++) {
    const qopt_term *term = &polynomial.terms[t];
    bool is_unit = term->coefficient == 1 && term->num_factors > 0;
    MlirValue product = is_unit ? emit_factor(e, term->factors[0]) : emit_i64(e, term->coefficient);
    for (int i = is_unit; i < term->num_factors; i++)
      product = emit_mul(e, product, emit_factor(e, term->factors[i]));
    sum = t ? emit_add(e, sum, product) : product;
  }
  return sum;
}

MlirValue emit_opaque(qopt_emitter *e, MlirValue x) {
  return qopt_build(&e->b, "llvm.inline_asm", QOPT_OPERANDS(x), QOPT_RESULT(type_of(x)),
                    .attrs = {{"asm_string", qopt_string_attr(e->b.mlir, "")},
                              {"constraints", qopt_string_attr(e->b.mlir, "=r,0")}});
}

MlirValue emit_lane_numbers(qopt_emitter *e, MlirType element, int lanes) {
  MlirAttribute numbers[MAX_LANES];
  for (int i = 0; i < lanes; i++)
    numbers[i] = mlirIntegerAttrGet(element, i);
  MlirType type = vector_of(element, lanes);
  return qopt_build(&e->b, "arith.constant", QOPT_RESULT(type),
                    .attrs = {{"value", mlirDenseElementsAttrGet(type, lanes, numbers)}});
}

// ---- Arithmetic ----

MlirValue emit_unary(qopt_emitter *e, const char *name, MlirValue x) {
  return qopt_build(&e->b, name, QOPT_OPERANDS(x), QOPT_RESULT(type_of(x)));
}

MlirValue emit_binary(qopt_emitter *e, const char *name, MlirValue x, MlirValue y) {
  return qopt_build(&e->b, name, QOPT_OPERANDS(x, y), QOPT_RESULT(type_of(x)));
}

MlirValue emit_with(qopt_emitter *e, const char *name, MlirValue x, int64_t y) {
  return emit_binary(e, name, x, int_like(e, x, y));
}

MlirValue emit_as(qopt_emitter *e, const char *name, MlirValue x, MlirType element) {
  if (mlirTypeEqual(element_of(x), element))
    return x;
  return qopt_build(&e->b, name, QOPT_OPERANDS(x), QOPT_RESULT(shaped_like(x, element)));
}

MlirValue emit_resize(qopt_emitter *e, MlirValue x, MlirType element, bool is_signed) {
  bool narrows = mlirIntegerTypeGetWidth(element) < mlirIntegerTypeGetWidth(element_of(x));
  return emit_as(e,
                 narrows     ? "arith.trunci"
                 : is_signed ? "arith.extsi"
                             : "arith.extui",
                 x, element);
}

MlirValue emit_reinterpret(qopt_emitter *e, MlirValue x) {
  MlirType from = element_of(x), to;
  if (is_float(x))
    to = mlirIntegerTypeGet(e->b.mlir, mlirFloatTypeGetWidth(from));
  else
    to = qopt_same(from, e->i64)   ? e->f64
         : qopt_same(from, e->i32) ? e->f32
                                   : mlirF16TypeGet(e->b.mlir);
  return emit_as(e, "arith.bitcast", x, to);
}

MlirValue emit_bits_as(qopt_emitter *e, MlirValue x, MlirType type) {
  return qopt_build(&e->b, "llvm.bitcast", QOPT_OPERANDS(x), QOPT_RESULT(type));
}

MlirValue emit_add(qopt_emitter *e, MlirValue x, MlirValue y) {
  return emit_binary(e, is_float(x) ? "arith.addf" : "arith.addi", x, y);
}

MlirValue emit_sub(qopt_emitter *e, MlirValue x, MlirValue y) {
  return emit_binary(e, is_float(x) ? "arith.subf" : "arith.subi", x, y);
}

MlirValue emit_mul(qopt_emitter *e, MlirValue x, MlirValue y) {
  return emit_binary(e, is_float(x) ? "arith.mulf" : "arith.muli", x, y);
}

MlirValue emit_div(qopt_emitter *e, MlirValue x, MlirValue y) {
  return emit_binary(e, is_float(x) ? "arith.divf" : "arith.divui", x, y);
}

MlirValue emit_min(qopt_emitter *e, MlirValue x, MlirValue bound) {
  if (!is_float(x))
    return emit_binary(e, "arith.minsi", x, bound);
  return emit_select(e, emit_compare(e, QOPT_CMPF_LT, bound, x), bound, x);
}

MlirValue emit_max(qopt_emitter *e, MlirValue x, MlirValue bound) {
  if (!is_float(x))
    return emit_binary(e, "arith.maxsi", x, bound);
  return emit_select(e, emit_compare(e, QOPT_CMPF_GT, bound, x), bound, x);
}

MlirValue emit_compare(qopt_emitter *e, qopt_predicate predicate, MlirValue x, MlirValue y) {
  return qopt_build(&e->b, is_float(x) ? "arith.cmpf" : "arith.cmpi", QOPT_OPERANDS(x, y),
                    QOPT_RESULT(shaped_like(x, e->i1)),
                    .attrs = {{"predicate", qopt_int_attr(e->b.mlir, predicate)}});
}

MlirValue emit_is_nan(qopt_emitter *e, MlirValue x) {
  return emit_compare(e, QOPT_CMPF_UNORDERED, x, x);
}

MlirValue emit_select(qopt_emitter *e, MlirValue condition, MlirValue x, MlirValue y) {
  return qopt_select(&e->b, condition, x, y);
}

// ---- Lanes ----

static MlirValue shuffle(qopt_emitter *e, MlirValue x, MlirValue y, const int32_t *lanes,
                         int count) {
  return qopt_build(&e->b, "llvm.shufflevector", QOPT_OPERANDS(x, y),
                    QOPT_RESULT(vector_of(element_of(x), count)),
                    .attrs = {{"mask", mlirDenseI32ArrayGet(e->b.mlir, count, lanes)}});
}

MlirValue emit_take_lanes(qopt_emitter *e, MlirValue x, MlirValue y, int first, int step,
                          int count) {
  int32_t lanes[MAX_LANES];
  for (int i = 0; i < count; i++)
    lanes[i] = first + i * step;
  return shuffle(e, x, y, lanes, count);
}

MlirValue emit_interleave(qopt_emitter *e, MlirValue x, MlirValue y) {
  int32_t lanes[MAX_LANES];
  for (int i = 0; i < 2 * lanes_of(x); i++)
    lanes[i] = i / 2 + i % 2 * lanes_of(x);
  return shuffle(e, x, y, lanes, 2 * lanes_of(x));
}

MlirValue emit_splat(qopt_emitter *e, MlirValue scalar, int lanes) {
  MlirType type = vector_of(type_of(scalar), lanes);
  MlirValue empty = qopt_build(&e->b, "llvm.mlir.poison", QOPT_RESULT(type));
  MlirValue first = emit_with_lane(e, empty, 0, scalar);
  return emit_take_lanes(e, first, first, 0, 0, lanes);
}

MlirValue emit_lane(qopt_emitter *e, MlirValue vector, int lane) {
  return qopt_build(&e->b, "llvm.extractelement", QOPT_OPERANDS(vector, emit_i64(e, lane)),
                    QOPT_RESULT(element_of(vector)));
}

MlirValue emit_with_lane(qopt_emitter *e, MlirValue vector, int lane, MlirValue scalar) {
  return qopt_build(&e->b, "llvm.insertelement", QOPT_OPERANDS(vector, scalar, emit_i64(e, lane)),
                    QOPT_RESULT(type_of(vector)));
}

MlirValue emit_any(qopt_emitter *e, MlirValue mask) {
  return qopt_build(&e->b, "llvm.intr.vector.reduce.or", QOPT_OPERANDS(mask), QOPT_RESULT(e->i1));
}
