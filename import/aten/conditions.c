#include "import/aten/conditions.h"

#include "dialect/requirements.h"
#include "import/aten/schema.h"
#include "runtime/status.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// ---- Examples ----

/// Solves a size such as 2*n+1 for n.
static void learn(MlirContext mlir, const json_t *size, aten_examples *examples) {
  const json_t *hint = json_object_get(json_object_get(size, "as_expr"), "hint");
  const json_t *number = json_object_get(hint, "as_int");
  if (!json_is_integer(number) || examples->count == QOPT_MAX_SIZES)
    return;
  qopt_polynomial zero =
      qopt_dim_expand(qopt_dim_sub(aten_read_size(mlir, size), aten_read_size(mlir, hint)));
  const qopt_term *first = &zero.terms[0];
  if (zero.num_terms < 1 || first->num_factors != 1 || first->factors[0].divisor ||
      (zero.num_terms > 1 && zero.terms[1].num_factors > 0))
    return;
  for (int i = 0; i < examples->count; i++)
    if (examples->names[i] == first->factors[0].of)
      return;
  examples->names[examples->count] = first->factors[0].of;
  examples->values[examples->count++] =
      zero.num_terms > 1 ? -zero.terms[1].coefficient / first->coefficient : 0;
}

void aten_read_examples(MlirContext mlir, const json_t *graph, aten_examples *examples) {
  const json_t *inputs = json_object_get(graph, "inputs");
  for (size_t i = 0; i < json_array_size(inputs); i++) {
    const json_t *input = json_array_get(inputs, i);
    const char *tensor = aten_text(json_object_get(input, "as_tensor"), "name");
    const char *number = aten_text(json_object_get(input, "as_sym_int"), "as_name");
    const json_t *sizes =
        json_object_get(json_object_get(json_object_get(graph, "tensor_values"), tensor), "sizes");
    for (size_t axis = 0; axis < json_array_size(sizes); axis++)
      learn(mlir, json_array_get(sizes, axis), examples);
    learn(mlir, json_object_get(json_object_get(graph, "sym_int_values"), number), examples);
  }
}

// ---- Relations ----

typedef struct reader {
  qopt_builder *body;
  const json_t *graph;
  qopt_sizes sizes;
} reader;

typedef enum relation { EQUAL, UNEQUAL, AT_MOST, AT_LEAST, LESS, GREATER } relation;

static const struct {
  const char *in_python, *in_sympy;
} spellings[] = {{" == ", "Equality("},      {" != ", "Unequality("},
                 {" <= ", "LessThan("},      {" >= ", "GreaterThan("},
                 {" < ", "StrictLessThan("}, {" > ", "StrictGreaterThan("}};

static bool is_known(const reader *r, qopt_dim dim) {
  static const int64_t zeros[QOPT_MAX_SIZES];
  return qopt_dim_evaluate(dim, r->sizes.names, zeros, r->sizes.count) != QOPT_DIM_INVALID;
}

static void require_size(const reader *r, qopt_dim size, bool nonzero, const char *condition) {
  if (!qopt_dim_is_static(size) && is_known(r, size))
    qopt_require(
        r->body,
        (qopt_requirement){
            size, nonzero, false,
            qopt_labelf("the program was exported only for inputs with %s", condition).text});
}

static void require(const reader *r, qopt_dim a, relation is, qopt_dim b, const char *condition) {
  if (is == UNEQUAL)
    require_size(r, qopt_dim_sub(a, b), true, condition);
  if (is == EQUAL || is == AT_MOST || is == LESS)
    require_size(r, qopt_dim_sub(qopt_dim_sub(b, a), is == LESS), false, condition);
  if (is == EQUAL || is == AT_LEAST || is == GREATER)
    require_size(r, qopt_dim_sub(qopt_dim_sub(a, b), is == GREATER), false, condition);
}

// ---- Ranges ----

/// The first axis of an argument that has this length, or else the length's own text.
static qopt_label describe(const reader *r, qopt_dim length) {
  for (int i = 0; i < mlirBlockGetNumArguments(r->body->block); i++) {
    qopt_shape shape = qopt_shape_of(mlirBlockGetArgument(r->body->block, i));
    for (int axis = 0; axis < shape.rank; axis++)
      if (shape.dims[axis] == length)
        return qopt_labelf("%s.size(%d)",
                           qopt_argument_name(mlirBlockGetParentOperation(r->body->block), i).text,
                           axis);
  }
  return qopt_print_dim(length);
}

static void require_range(const reader *r, const char *size, const json_t *range) {
  qopt_dim length = qopt_dim_parse(r->body->mlir, size);
  const json_t *min = json_object_get(range, "min_val"), *max = json_object_get(range, "max_val");
  // Tracing takes every size to be 2 or more, and PyTorch then accepts 0 and 1 all the same.
  if (json_integer_value(min) > 2 && json_integer_value(min) < QOPT_MAX_ELEMENTS)
    require(r, length, AT_LEAST, json_integer_value(min),
            qopt_labelf("%s >= %lld", describe(r, length).text, json_integer_value(min)).text);
  if (json_integer_value(max) > 0 && json_integer_value(max) < QOPT_MAX_ELEMENTS)
    require(r, length, AT_MOST, json_integer_value(max),
            qopt_labelf("%s <= %lld", describe(r, length).text, json_integer_value(max)).text);
}

// ---- Guards, in Python: (L['x'][0].size()[1] % 2) == 0 ----

/// Reads from after the L to the end of a length. An input is named after its path: x_0.
static qopt_dim read_length(const reader *r, const char **at) {
  qopt_label name = {""};
  const char *end = strstr(*at, ".size()[");
  if (!end)
    return QOPT_DIM_INVALID;
  for (const char *c = *at; c < end; c++) {
    if (isalnum((unsigned char)*c) || *c == '_')
      name = qopt_labelf("%s%c", name.text, tolower((unsigned char)*c));
    else if ((*c == '[' || *c == '.') && name.text[0])
      name = qopt_labelf("%s_", name.text);
  }
  size_t axis = strtoul(end + strlen(".size()["), (char **)at, 10);
  *at += **at == ']';
  const json_t *meta = json_object_get(json_object_get(r->graph, "tensor_values"), name.text);
  return aten_read_size(r->body->mlir, json_array_get(json_object_get(meta, "sizes"), axis));
}

static qopt_dim read_python(const reader *r, const char *at, const char *end) {
  char *text = NULL;
  qopt_dim length = 0;
  while (at < end && length != QOPT_DIM_INVALID) {
    if (*at++ != 'L') {
      arrput(text, at[-1]);
      continue;
    }
    length = read_length(r, &at);
    qopt_append_text(qopt_str(qopt_labelf("(%s)", qopt_print_dim(length).text).text), &text);
  }
  arrput(text, '\0');
  qopt_dim size = length == QOPT_DIM_INVALID ? length : qopt_dim_parse(r->body->mlir, text);
  arrfree(text);
  return size;
}

static void require_guard(const reader *r, const char *code) {
  for (relation is = EQUAL; is <= GREATER; is++) {
    const char *sign = strstr(code, spellings[is].in_python);
    if (!sign)
      continue;
    qopt_dim a = read_python(r, code, sign);
    qopt_dim b = read_python(r, sign + strlen(spellings[is].in_python), code + strlen(code));
    // These come from working out strides, and are waived like a range's lower bound of 2.
    bool excludes_0_or_1 =
        (is == UNEQUAL || is == GREATER) ? b == 0 || b == 1 : is == AT_LEAST && (b == 1 || b == 2);
    if (!excludes_0_or_1 || strchr(code, '%'))
      require(r, a, is, b, code);
    return;
  }
}

// ---- Assertions, in SymPy ----

static void require_assertion(const reader *r, const char *at) {
  for (relation is = EQUAL; is <= GREATER; is++) {
    size_t length = strlen(spellings[is].in_sympy);
    if (strncmp(at, spellings[is].in_sympy, length) != 0)
      continue;
    at += length;
    qopt_dim a = aten_parse_size(r->body->mlir, &at);
    at += strspn(at, ", ");
    qopt_dim b = aten_parse_size(r->body->mlir, &at);
    require(r, a, is, b,
            qopt_labelf("%s%s%s", describe(r, a).text, spellings[is].in_python, describe(r, b).text)
                .text);
    return;
  }
}

static void require_assertions(const reader *r) {
  const json_t *nodes = json_object_get(r->graph, "nodes");
  const json_t *truths = json_object_get(r->graph, "sym_bool_values");
  for (size_t i = 0; i < json_array_size(nodes); i++) {
    const json_t *node = json_array_get(nodes, i);
    if (!strstr(aten_text(node, "target"), "aten._assert_scalar."))
      continue;
    const json_t *input = json_array_get(json_object_get(node, "inputs"), 0);
    const json_t *name = json_object_get(json_object_get(input, "arg"), "as_sym_bool");
    const json_t *truth = json_object_get(truths, aten_text(name, "as_name"));
    require_assertion(r, aten_text(json_object_get(truth, "as_expr"), "expr_str"));
  }
}

void aten_require_conditions(qopt_builder *body, const json_t *program) {
  reader r = {body, json_object_get(json_object_get(program, "graph_module"), "graph")};
  qopt_function_sizes(mlirBlockGetParentOperation(body->block), &r.sizes);
  if (r.sizes.count == 0)
    return;
  const char *size;
  json_t *range;
  json_object_foreach(json_object_get(program, "range_constraints"), size, range) {
    require_range(&r, size, range);
  }
  const json_t *guards = json_object_get(program, "guards_code");
  for (size_t i = 0; i < json_array_size(guards); i++)
    if (json_is_string(json_array_get(guards, i)))
      require_guard(&r, json_string_value(json_array_get(guards, i)));
  require_assertions(&r);
}
