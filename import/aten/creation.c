// Operators that create, copy or convert tensors, and assertions about them.
#include "dialect/constant.h"
#include "import/aten/operators.h"

#include <stdlib.h>

/// The variant is the value.
static MlirValue constant(aten_node *n) {
  return qopt_splat(n->b, n->format, n->shape, n->variant);
}

/// The variant picks the name that the operator has for the value.
enum { FILL_VALUE, VALUE, SCALAR, SOURCE };

static MlirValue fill(aten_node *n) {
  static const char *const names[] = {"fill_value", "value", "s", "src"};
  return aten_expand(n, aten_argument(n, names[n->variant]), n->format, n->shape);
}

static MlirValue arange(aten_node *n) {
  aten_operand start = aten_argument_or(n, "start", aten_of_int(0));
  aten_operand step = aten_argument_or(n, "step", aten_of_int(1));
  if (n->shape.rank != 1)
    aten_reject(n, "its result must have one axis");
  bool is_whole = start.format != QOPT_F64 && step.format != QOPT_F64;
  qopt_format format = is_whole || !qopt_format_is_float(n->format) ? QOPT_I64 : QOPT_F64;
  MlirValue x = aten_binary_in(n, ATEN_MUL, aten_of(qopt_iota(n->b, n->shape, 0)), step, format);
  return start.real == 0 ? x : aten_binary_in(n, ATEN_ADD, aten_of(x), start, format);
}

/// The rows, then the columns, of a triangle's elements. The variant says that it is the upper one.
static MlirValue triangle_indices(aten_node *n) {
  enum { MAX_SIDE = 4096 };
  int64_t rows = aten_int(n, "row", 0), columns = aten_int(n, "col", 0);
  int64_t offset = aten_int(n, "offset", 0), count = qopt_last_dim(n->shape), found = 0;
  if (rows > MAX_SIDE || columns > MAX_SIDE || count > MAX_SIDE * MAX_SIDE)
    aten_refuse(n, "only triangles with sides up to %d are supported", MAX_SIDE);
  int32_t *indices = qopt_context_own(n->b->context, calloc(2 * count + 1, sizeof *indices), free);
  if (!indices)
    aten_refuse(n, "out of memory");
  for (int32_t row = 0; row < rows; row++) {
    for (int32_t column = 0; column < columns && found < count; column++) {
      if (n->variant ? column - row >= offset : column - row <= offset) {
        indices[found] = row;
        indices[count + found++] = column;
      }
    }
  }
  return qopt_constant(n->b, QOPT_I32, (qopt_shape){2, {2, count}}, indices, "triangle");
}

static MlirValue assert_metadata(aten_node *n) {
  const aten_tensor *tensor = aten_find_tensor(n, NULL);
  if (!tensor)
    aten_reject(n, "it has no tensor to check");
  if (tensor->problem)
    return QOPT_NO_VALUE;
  qopt_shape shape = tensor->meta.shape;
  if (aten_has(n, "size"))
    shape.rank = aten_sizes(n, "size", shape.dims, QOPT_MAX_RANK);
  qopt_format format = aten_dtype(n, "dtype", tensor->meta.format);
  if (format != tensor->meta.format || !qopt_shape_equal(shape, tensor->meta.shape))
    aten_reject(n, "'%s' is %s %s, but the graph asserts %s %s", tensor->name,
                qopt_format_name(tensor->meta.format), qopt_print_shape(tensor->meta.shape).text,
                qopt_format_name(format), qopt_print_shape(shape).text);
  return QOPT_NO_VALUE;
}

/// What tracing assumed about sizes, which conditions.c has read already.
static MlirValue assert_sizes(aten_node *n) {
  (void)n;
  return QOPT_NO_VALUE;
}

const aten_operator aten_creation[] = {
    {"aten._to_copy", "default", aten_self},
    {"aten.to", "dtype dtype_layout device other", aten_self, 0, ATEN_CONVERTS},
    {"aten.type_as", "default", aten_self, 0, ATEN_CONVERTS},
    {"prims.convert_element_type", "default", aten_self},
    {"quantized_decomposed.convert_element_type", "no_fuse", aten_self},
    {"aten.clone", "default", aten_self},
    {"aten.lift_fresh_copy", "default", aten_self},
    {"aten.copy", "default", fill, SOURCE},
    {"aten.fill", "Scalar Tensor", fill, VALUE},
    {"aten.full", "default", fill, FILL_VALUE},
    {"aten.full_like", "default", fill, FILL_VALUE},
    {"aten.new_full", "default", fill, FILL_VALUE},
    {"aten.scalar_tensor", "default", fill, SCALAR},
    {"aten.zero", "default", constant, 0},
    {"aten.zeros", "default", constant, 0},
    {"aten.zeros_like", "default", constant, 0},
    {"aten.new_zeros", "default", constant, 0},
    {"aten.ones", "default", constant, 1},
    {"aten.ones_like", "default", constant, 1},
    {"aten.new_ones", "default", constant, 1},
    {"aten.empty", "memory_format", constant, 0},
    {"aten.empty_like", "default", constant, 0},
    {"aten.empty_strided", "default", constant, 0},
    {"aten.empty_permuted", "default", constant, 0},
    {"aten.new_empty", "default", constant, 0},
    {"aten.arange", "default start start_step", arange},
    {"aten.tril_indices", "default", triangle_indices},
    {"aten.triu_indices", "default", triangle_indices, true},
    {"aten._assert_tensor_metadata", "default", assert_metadata},
    {"aten._assert_scalar", "default", assert_sizes},
    {NULL},
};
