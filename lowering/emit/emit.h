// Writing low-level IR: arith and math on scalars and vectors, scf for structure, and the LLVM
// dialect for memory and calls. Arithmetic picks the float or integer op by its operands' type.
#pragma once

#include "dialect/function.h"

typedef struct qopt_emitter {
  qopt_builder b;
  const qopt_target *target; ///< That of the code being written. An entry's is always a CPU.
  bool has_aligned_buffers;  ///< On a GPU: every buffer starts at a multiple of 16 bytes.
  MlirType i1, i8, i16, i32, i64, f32, f64, ptr;
  MlirBlock module, entry;               ///< Where globals and stack slots go.
  int *num_strings;                      ///< How many constant strings the module has.
  const qopt_sizes *sizes;               ///< The dynamic sizes in scope,
  MlirValue size_values[QOPT_MAX_SIZES]; ///< and their values.
} qopt_emitter;

void emit_init(qopt_emitter *e, qopt_context *context, MlirOperation module,
               const qopt_target *target, int *num_strings);

// ---- Types ----

static inline MlirType type_of(MlirValue value) {
  return mlirValueGetType(value);
}
MlirType vector_of(MlirType element, int lanes);
/// 0 for a scalar.
int lanes_of(MlirValue value);
MlirType element_of(MlirValue value);
/// `element`, in as many lanes as `like` has.
MlirType shaped_like(MlirValue like, MlirType element);
bool is_float(MlirValue value);
/// The size in memory of a number, a pointer or a vector.
int bytes_of_type(MlirType type);

// ---- Constants ----

MlirValue emit_i64(qopt_emitter *e, int64_t value);
MlirValue emit_dim(qopt_emitter *e, qopt_dim dim);
/// These fill every lane of a vector type.
MlirValue emit_int(qopt_emitter *e, MlirType type, int64_t value);
MlirValue emit_real(qopt_emitter *e, MlirType type, double value);
static inline MlirValue int_like(qopt_emitter *e, MlirValue like, int64_t value) {
  return emit_int(e, type_of(like), value);
}
static inline MlirValue real_like(qopt_emitter *e, MlirValue like, double value) {
  return emit_real(e, type_of(like), value);
}
/// The same scalar integer, of which LLVM can then assume nothing.
MlirValue emit_opaque(qopt_emitter *e, MlirValue x);
/// 0, 1, 2, ... in i32 or i64.
MlirValue emit_lane_numbers(qopt_emitter *e, MlirType element, int lanes);

// ---- Arithmetic ----

MlirValue emit_unary(qopt_emitter *e, const char *name, MlirValue x);
MlirValue emit_binary(qopt_emitter *e, const char *name, MlirValue x, MlirValue y);
/// The right operand is the integer `y`.
MlirValue emit_with(qopt_emitter *e, const char *name, MlirValue x, int64_t y);
/// A conversion op, to `element` in the same lanes. Nothing if `x` is that already.
MlirValue emit_as(qopt_emitter *e, const char *name, MlirValue x, MlirType element);
/// Truncates or extends an integer.
MlirValue emit_resize(qopt_emitter *e, MlirValue x, MlirType element, bool is_signed);
/// Between a float and the integer of its width, in either direction.
MlirValue emit_reinterpret(qopt_emitter *e, MlirValue x);
/// The same bits as any type of that size.
MlirValue emit_bits_as(qopt_emitter *e, MlirValue x, MlirType type);

MlirValue emit_add(qopt_emitter *e, MlirValue x, MlirValue y);
MlirValue emit_sub(qopt_emitter *e, MlirValue x, MlirValue y);
MlirValue emit_mul(qopt_emitter *e, MlirValue x, MlirValue y);
/// Integers are divided as unsigned.
MlirValue emit_div(qopt_emitter *e, MlirValue x, MlirValue y);
/// For floats, these return `x` if it is NaN or equal: one instruction on x86.
MlirValue emit_min(qopt_emitter *e, MlirValue x, MlirValue bound);
MlirValue emit_max(qopt_emitter *e, MlirValue x, MlirValue bound);
MlirValue emit_compare(qopt_emitter *e, qopt_predicate predicate, MlirValue x, MlirValue y);
MlirValue emit_is_nan(qopt_emitter *e, MlirValue x);
MlirValue emit_select(qopt_emitter *e, MlirValue condition, MlirValue x, MlirValue y);

// ---- Lanes ----

MlirValue emit_splat(qopt_emitter *e, MlirValue scalar, int lanes);
MlirValue emit_lane(qopt_emitter *e, MlirValue vector, int lane);
/// `vector` with `scalar` in one lane.
MlirValue emit_with_lane(qopt_emitter *e, MlirValue vector, int lane, MlirValue scalar);
/// `count` lanes out of `x` followed by `y`: numbers first, first + step, and so on.
MlirValue emit_take_lanes(qopt_emitter *e, MlirValue x, MlirValue y, int first, int step,
                          int count);
/// x0, y0, x1, y1, ...
MlirValue emit_interleave(qopt_emitter *e, MlirValue x, MlirValue y);
MlirValue emit_any(qopt_emitter *e, MlirValue mask);

// ---- Memory: a null mask means every lane ----

MlirValue emit_stack_slot(qopt_emitter *e, MlirType element, int64_t count);
/// With a vector of indices, a vector of pointers.
MlirValue emit_address(qopt_emitter *e, MlirValue base, MlirType element, MlirValue index);
/// Gathers if `address` is a vector. Lanes that are masked off read as zero.
MlirValue emit_load(qopt_emitter *e, MlirType type, MlirValue address, MlirValue mask);
void emit_store(qopt_emitter *e, MlirValue value, MlirValue address, MlirValue mask);
/// The same at a multiple of the vector's size, or of 16 bytes if that is less.
MlirValue emit_load_aligned(qopt_emitter *e, MlirType type, MlirValue address);
void emit_store_aligned(qopt_emitter *e, MlirValue value, MlirValue address);
/// Asks for the line at `address` to be brought to L2. The address need not be valid.
void emit_prefetch(qopt_emitter *e, MlirValue address);
/// Word number `index` of an array of 8-byte words.
MlirValue emit_load_word(qopt_emitter *e, MlirType type, MlirValue words, int64_t index);
/// The values of a struct's 64-bit fields, any of which may be a dynamic qopt_dim.
void emit_fields(qopt_emitter *e, MlirValue *values, const void *fields, size_t bytes);
/// A stack array of these pointers and i64s. A null value is a null pointer.
MlirValue emit_words(qopt_emitter *e, const MlirValue *values, int count);

// ---- Control: each `begin` moves the emitter inside, and emit_end moves it back out ----

typedef struct qopt_scope {
  MlirOperation op;
  MlirValue index; ///< A loop's counter.
} qopt_scope;

qopt_scope emit_for(qopt_emitter *e, MlirValue begin, MlirValue end, int64_t step);
/// Asks LLVM to write out every round of a loop with constant bounds.
void emit_unroll(qopt_emitter *e, qopt_scope loop);
qopt_scope emit_if(qopt_emitter *e, MlirValue condition);
void emit_end(qopt_emitter *e, qopt_scope scope);

// ---- Functions and globals ----

typedef struct qopt_signature {
  MlirType result; ///< Null for none.
  const MlirType *parameters;
  int count;
} qopt_signature;

typedef enum qopt_function_style {
  QOPT_FUNCTION_PLAIN,
  QOPT_FUNCTION_KERNEL,     ///< Its pointer parameters do not alias.
  QOPT_FUNCTION_GPU_KERNEL, ///< The same, and the host can launch it.
  QOPT_FUNCTION_STAGE,      ///< Some of an entry's launches. It is not worth optimising.
  QOPT_FUNCTION_ENTRY,      ///< It is not optimised either, and is visible outside.
} qopt_function_style;

/// Starts a function, and returns an emitter for its body.
qopt_emitter emit_function(const qopt_emitter *outer, const char *name, qopt_signature signature,
                           qopt_function_style style);
static inline MlirValue emit_parameter(const qopt_emitter *e, int index) {
  return mlirBlockGetArgument(e->entry, index);
}
void emit_return(qopt_emitter *e, MlirValue value);
/// Calls a function of the module. `result` is null for none.
MlirValue emit_call(qopt_emitter *e, const char *name, MlirType result, const MlirValue *arguments,
                    int count);
/// The same for one of the runtime, declaring it first if need be.
MlirValue emit_runtime_call(qopt_emitter *e, const char *name, MlirType result,
                            const MlirValue *arguments, int count);
#define QOPT_VALUES(...)                                                                           \
  (MlirValue[]){__VA_ARGS__}, sizeof((MlirValue[]){__VA_ARGS__}) / sizeof(MlirValue)

MlirValue emit_address_of(qopt_emitter *e, const char *symbol);
/// The address of a constant string.
MlirValue emit_string(qopt_emitter *e, const char *text);
