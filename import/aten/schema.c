#include "import/aten/schema.h"

#include "runtime/status.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

const char *aten_text(const json_t *object, const char *key) {
  const char *text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

json_t *aten_union(const json_t *object, const char **tag) {
  void *member = json_object_iter((json_t *)object);
  *tag = member ? json_object_iter_key(member) : "";
  return json_object_iter_value(member);
}

qopt_format aten_read_dtype(const json_t *scalar_type) {
  static const qopt_format formats[] = {
      [1] = QOPT_U8,    [2] = QOPT_I8,        [3] = QOPT_I16,       [4] = QOPT_I32,
      [5] = QOPT_I64,   [6] = QOPT_F16,       [7] = QOPT_F32,       [8] = QOPT_F64,
      [12] = QOPT_BOOL, [13] = QOPT_BF16,     [28] = QOPT_U16,      [29] = QOPT_E4M3,
      [30] = QOPT_E5M2, [31] = QOPT_E4M3FNUZ, [32] = QOPT_E5M2FNUZ, [33] = QOPT_E8M0};
  json_int_t number = json_integer_value(scalar_type);
  return number > 0 && number < QOPT_COUNT(formats) ? formats[number] : QOPT_FORMAT_NONE;
}

// ---- Sizes, in SymPy's `srepr`: Add(Mul(Integer(4), Symbol('s0', positive=True)), Integer(-1))

enum { MAX_NESTING = 16 };

static bool accept(const char **at, const char *token) {
  bool found = strncmp(*at, token, strlen(token)) == 0;
  *at += found ? strlen(token) : 0;
  return found;
}

static qopt_dim checked(int64_t number) {
  return number > -QOPT_DIM_INVALID && number < QOPT_DIM_INVALID ? number : QOPT_DIM_INVALID;
}

static qopt_dim quotient(qopt_dim a, qopt_dim b) {
  return qopt_dim_is_static(b) ? qopt_dim_floor_div(a, b) : qopt_dim_exact_div(a, b);
}

static qopt_dim modulo(qopt_dim a, qopt_dim b) {
  return qopt_dim_sub(a, qopt_dim_mul(quotient(a, b), b));
}

static qopt_dim power(qopt_dim base, qopt_dim exponent) {
  if (exponent < 0 || exponent > QOPT_MAX_FACTORS)
    return QOPT_DIM_INVALID;
  return exponent == 0 ? 1 : qopt_dim_mul(base, power(base, exponent - 1));
}

static qopt_dim larger(qopt_dim a, qopt_dim b) {
  return qopt_dim_at_most(a, b) ? b : qopt_dim_at_most(b, a) ? a : QOPT_DIM_INVALID;
}

static qopt_dim smaller(qopt_dim a, qopt_dim b) {
  return qopt_dim_sub(qopt_dim_add(a, b), larger(a, b));
}

static qopt_dim parse_symbol(MlirContext mlir, const char **at) {
  const char *name = *at, *end = strchr(name, ')');
  int length = (int)strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
  if (!end || !isalpha((unsigned char)*name) || name[length] != '\'')
    return QOPT_DIM_INVALID;
  *at = end + 1;
  return qopt_dim_parse(mlir, qopt_labelf("%.*s", length, name).text);
}

static qopt_dim parse_expression(MlirContext mlir, const char **at, int nesting) {
  static const struct {
    const char *opening;
    qopt_dim (*fold)(qopt_dim, qopt_dim);
  } functions[] = {{"Add(", qopt_dim_add},  {"Mul(", qopt_dim_mul},   {"FloorDiv(", quotient},
                   {"CleanDiv(", quotient}, {"Mod(", modulo},         {"PythonMod(", modulo},
                   {"Pow(", power},         {"PowByNatural(", power}, {"Max(", larger},
                   {"Min(", smaller}};
  if (accept(at, "Symbol('"))
    return parse_symbol(mlir, at);
  if (accept(at, "Integer(")) {
    qopt_dim number = checked(strtoll(*at, (char **)at, 10));
    return accept(at, ")") ? number : QOPT_DIM_INVALID;
  }
  for (int i = 0; i < QOPT_COUNT(functions) && nesting < MAX_NESTING; i++) {
    if (!accept(at, functions[i].opening))
      continue;
    qopt_dim result = parse_expression(mlir, at, nesting + 1);
    while (result != QOPT_DIM_INVALID && accept(at, ", ")) {
      qopt_dim next = parse_expression(mlir, at, nesting + 1);
      result = next == QOPT_DIM_INVALID ? next : functions[i].fold(result, next);
    }
    return accept(at, ")") ? result : QOPT_DIM_INVALID;
  }
  return QOPT_DIM_INVALID;
}

qopt_dim aten_parse_size(MlirContext mlir, const char **at) {
  return parse_expression(mlir, at, 0);
}

qopt_dim aten_read_size(MlirContext mlir, const json_t *sym_int) {
  const json_t *number = json_object_get(sym_int, "as_int");
  if (json_is_integer(number))
    return checked(json_integer_value(number));
  const char *at = aten_text(json_object_get(sym_int, "as_expr"), "expr_str");
  qopt_dim size = aten_parse_size(mlir, &at);
  return *at ? QOPT_DIM_INVALID : size;
}

// ---- Tensors ----

static void split_complex(aten_meta *meta) {
  for (int axis = 0; axis < meta->shape.rank; axis++)
    meta->strides[axis] = qopt_dim_mul(meta->strides[axis], 2);
  meta->offset = qopt_dim_mul(meta->offset, 2);
  meta->strides[meta->shape.rank] = 1;
  meta->shape.dims[meta->shape.rank++] = 2;
}

const char *aten_read_meta(MlirContext mlir, const json_t *tensor_meta, aten_meta *meta) {
  enum { STRIDED_LAYOUT = 7, COMPLEX64 = 10 };
  const json_t *sizes = json_object_get(tensor_meta, "sizes");
  const json_t *strides = json_object_get(tensor_meta, "strides");
  const json_t *device = json_object_get(tensor_meta, "device");
  const json_t *layout = json_object_get(tensor_meta, "layout");
  *meta = (aten_meta){.format = aten_read_dtype(json_object_get(tensor_meta, "dtype"))};
  meta->is_complex = json_integer_value(json_object_get(tensor_meta, "dtype")) == COMPLEX64;
  if (meta->is_complex)
    meta->format = QOPT_F32;
  if (!json_is_array(sizes))
    return "its shape is not recorded";
  if (!meta->format)
    return "its dtype is not one of qopt's formats";
  if (device && strcmp(aten_text(device, "type"), "cpu") != 0 &&
      strcmp(aten_text(device, "type"), "cuda") != 0)
    return "it is neither on the CPU nor on a CUDA GPU";
  if (layout && json_integer_value(layout) != STRIDED_LAYOUT)
    return "its layout is not strided";
  if (json_array_size(sizes) + meta->is_complex > QOPT_MAX_RANK)
    return "its rank is above the limit of 8";

  meta->shape.rank = (int)json_array_size(sizes);
  meta->offset = aten_read_size(mlir, json_object_get(tensor_meta, "storage_offset"));
  for (int axis = 0; axis < meta->shape.rank; axis++) {
    meta->shape.dims[axis] = aten_read_size(mlir, json_array_get(sizes, axis));
    meta->strides[axis] = aten_read_size(mlir, json_array_get(strides, axis));
    if (meta->shape.dims[axis] < 0 || meta->shape.dims[axis] == QOPT_DIM_INVALID)
      return "one of its sizes is neither a length nor a polynomial in the inputs' lengths";
  }
  if (meta->is_complex)
    split_complex(meta);
  return qopt_type_problem(qopt_tensor_type(mlir, meta->format, meta->shape));
}

bool aten_is_contiguous(const aten_meta *meta) {
  qopt_dim expected = 1;
  for (int axis = meta->shape.rank - 1; axis >= 0; axis--) {
    if (meta->shape.dims[axis] != 1 && meta->strides[axis] != expected)
      return false;
    expected = qopt_dim_mul(expected, meta->shape.dims[axis]);
  }
  return true;
}

bool aten_read_stored_input(const json_t *spec, const char **input, const char **stored) {
  const char *kind;
  const json_t *fields = aten_union(spec, &kind);
  *input = aten_text(json_object_get(fields, "arg"), "name");
  *stored = aten_text(fields, qopt_labelf("%s_name", kind).text);
  return **input && **stored;
}

// ---- Locations ----

/// `stack` lists "key,path,class" for each enclosing module, with semicolons between them.
static qopt_label qualified_name(const char *stack, const char *name) {
  const char *innermost = strrchr(stack, ';');
  const char *comma = strchr(innermost ? innermost : stack, ',');
  int length = comma ? (int)strcspn(comma + 1, ",") : 0;
  if (length == 0 || strncmp(comma + 1, "_empty_nn_module_stack", 22) == 0)
    return qopt_labelf("%s", name);
  return qopt_labelf("%.*s/%s", length, comma + 1, name);
}

static MlirLocation source_line(MlirContext mlir, const char *trace) {
  MlirLocation found = mlirLocationUnknownGet(mlir);
  for (const char *at = trace; (at = strstr(at, "File \""));) {
    const char *file = at + strlen("File \"");
    size_t length = strcspn(file, "\"");
    at = file + length;
    if (accept(&at, "\", line ") && !memmem(file, length, "/torch/", strlen("/torch/")))
      found = mlirLocationFileLineColGet(mlir, mlirStringRefCreate(file, length),
                                         strtoul(at, NULL, 10), 0);
  }
  return found;
}

MlirLocation aten_read_location(MlirContext mlir, const json_t *node, const char *name) {
  const json_t *metadata = json_object_get(node, "metadata");
  qopt_label label = qualified_name(aten_text(metadata, "nn_module_stack"), name);
  return mlirLocationNameGet(mlir, qopt_str(label.text),
                             source_line(mlir, aten_text(metadata, "stack_trace")));
}
