// Where values enter and leave: the graph's inputs and outputs, and in a survey the outputs of the
// nodes that someone else would have to run.
#include "import/onnx/walk.h"
#include "runtime/status.h"

#include <ctype.h>
#include <string.h>

// ---- Inputs and outputs ----

static bool is_taken(const onnx_walk *w, qopt_dim size) {
  for (ptrdiff_t i = 0; i < arrlen(w->sizes); i++)
    if (w->sizes[i] == size)
      return true;
  return false;
}

/// An axis without a name is a size of its own.
static qopt_dim dynamic_size(onnx_walk *w, const char *name, const char *value, int axis) {
  for (ptrdiff_t i = 0; *name && i < arrlen(w->sizes); i++)
    if (strcmp(w->size_names[i], name) == 0)
      return qopt_equations_apply(&w->model->equations, w->sizes[i]);
  qopt_label ours = *name ? qopt_labelf("%.24s", name) : qopt_labelf("%.24s_%d", value, axis);
  if (!isalpha((unsigned char)*ours.text))
    ours = qopt_labelf("n%s", ours.text);
  for (char *c = ours.text; *c; c++)
    *c = isascii(*c) && isalnum(*c) ? *c : '_';
  qopt_dim size = qopt_dim_parse(w->body.mlir, ours.text);
  for (int suffix = 2; is_taken(w, size); suffix++)
    size = qopt_dim_parse(w->body.mlir, qopt_labelf("%s_%d", ours.text, suffix).text);
  arrput(w->size_names, name);
  arrput(w->sizes, size);
  if (*name && !w->model->options.equates_sizes)
    arrput(w->model->named_sizes, size);
  return qopt_equations_apply(&w->model->equations, size);
}

/// NULL unless it is a tensor with elements of 4 bits or more.
static const Onnx__TypeProto__Tensor *tensor_type_of(const Onnx__ValueInfoProto *value) {
  const Onnx__TypeProto *any = value ? value->type : NULL;
  bool is_tensor = any && any->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
  return is_tensor && !onnx_has_two_bits(any->tensor_type->elem_type) ? any->tensor_type : NULL;
}

static qopt_shape declared_shape(onnx_walk *w, onnx_node *n, const char *name,
                                 const Onnx__TensorShapeProto *axes) {
  qopt_shape shape = {0};
  for (size_t axis = 0; axis < axes->n_dim; axis++) {
    const Onnx__TensorShapeProto__Dimension *dim = axes->dim[axis];
    bool is_named = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
    onnx_append_axis(n, &shape,
                     dim->value_case && !is_named && dim->dim_value >= 0
                         ? onnx_as_length(dim->dim_value)
                         : dynamic_size(w, is_named ? dim->dim_param : "", name, (int)axis));
  }
  return shape;
}

static void add_argument(onnx_node *n, const char *name, int64_t data_type, qopt_shape shape) {
  MlirType type = qopt_tensor_type(n->b->mlir, onnx_format(n, data_type), shape);
  MlirValue argument = qopt_function_add_argument(n->b, type, name);
  shput(n->model->values, name, (onnx_value){argument});
}

void onnx_add_input(onnx_walk *w, onnx_node *n) {
  const char *name = onnx_text(w->port->name);
  shput(w->model->values, name, (onnx_value){0});
  const Onnx__TypeProto__Tensor *type = tensor_type_of(w->port);
  if (!type || !type->shape)
    onnx_refuse(n, "it must be a tensor of known rank, with elements of 4 bits or more");
  add_argument(n, name, type->elem_type, declared_shape(w, n, name, type->shape));
}

void onnx_add_output(onnx_walk *w, onnx_node *n) {
  const onnx_value *value = onnx_named_value(n, onnx_text(w->port->name));
  if (value->has_two_bits)
    onnx_refuse(n, "its elements must have 4 bits or more");
  arrput(w->results, ((qopt_function_result){value->tensor, w->port->name, -1}));
}

// ---- After a refused node ----

static bool is_one_of(const onnx_node *n, const char *operators) {
  return onnx_has_word(operators, onnx_text(n->proto->op_type));
}

/// The rank is -1 if it is not known.
static qopt_shape input_shape(const onnx_node *n, int index) {
  MlirValue x = onnx_has_input(n, index) ? shget(n->model->values, n->proto->input[index]).tensor
                                         : QOPT_NO_VALUE;
  return qopt_present(x) ? qopt_shape_of(x) : (qopt_shape){-1};
}

/// How many lengths an input that is a shape has, or -1.
static int count_lengths(const onnx_node *n, int index) {
  qopt_shape shape = input_shape(n, index);
  return shape.rank == 1 && shape.dims[0] <= QOPT_MAX_RANK ? (int)shape.dims[0] : -1;
}

static int highest_rank(const onnx_node *n) {
  int highest = -1;
  for (int i = 0; (size_t)i < n->proto->n_input; i++) {
    int rank = input_shape(n, i).rank;
    if (rank < 0)
      return -1;
    highest = rank > highest ? rank : highest;
  }
  return highest;
}

/// Shape inference loses ranks early in graphs that compute their shapes, although most operators
/// fix theirs. Gives -1 for the others.
static int implied_rank(const onnx_node *n, int output) {
  int first = input_shape(n, 0).rank;
  if (is_one_of(n, "Compress") && !onnx_attribute(n, "axis"))
    return 1;
  if (is_one_of(n, "AveragePool Compress Conv ConvTranspose GridSample MaxPool Pad Resize Slice "
                   "Split Tile TopK"))
    return first;
  if (is_one_of(n, "Add And Concat Div Equal Greater Less Max Min Mul Or Pow Sub Where"))
    return highest_rank(n);
  if (is_one_of(n, "LSTM GRU RNN DynamicQuantizeLSTM"))
    return output == 0 ? 4 : 3;
  if (is_one_of(n, "Reshape ConstantOfShape"))
    return count_lengths(n, is_one_of(n, "Reshape"));
  if (is_one_of(n, "Expand") && first >= 0 && count_lengths(n, 1) >= 0)
    return first > count_lengths(n, 1) ? first : count_lengths(n, 1);
  return is_one_of(n, "Range") ? 1 : is_one_of(n, "NonZero") ? 2 : is_one_of(n, "STFT") ? 4 : -1;
}

static qopt_shape output_shape(onnx_walk *w, onnx_node *n, int output,
                               const Onnx__TypeProto__Tensor *type) {
  const char *name = n->proto->output[output];
  if (input_shape(n, 0).rank >= 0 &&
      is_one_of(n, "Acos Acosh Asin Asinh Atan Atanh Bernoulli Cosh Dropout LRN LpNormalization "
                   "RandomNormalLike RandomUniformLike ScatterElements ScatterND Sinh Tan"))
    return input_shape(n, 0);
  qopt_shape shape = {-1};
  if (type->shape) {
    shape = declared_shape(w, n, name, type->shape);
  } else if (implied_rank(n, output) >= 0) {
    for (shape.rank = 0; shape.rank < implied_rank(n, output);)
      onnx_append_axis(n, &shape, dynamic_size(w, "", name, shape.rank));
  }
  if (is_one_of(n, "NonZero") && shape.rank == 2 && input_shape(n, 0).rank > 0)
    shape.dims[0] = input_shape(n, 0).rank;
  return shape;
}

void onnx_stand_in(onnx_walk *w, onnx_node *n) {
  for (int i = 0; (size_t)i < n->proto->n_output; i++)
    if (onnx_has_output(n, i))
      shput(w->model->values, n->proto->output[i], (onnx_value){0});
  for (int i = 0; (size_t)i < n->proto->n_output; i++) {
    const Onnx__TypeProto__Tensor *type = tensor_type_of(shget(w->declared, n->proto->output[i]));
    qopt_shape shape = onnx_is_read(n, i) && type && onnx_format_of(type->elem_type)
                           ? output_shape(w, n, i, type)
                           : (qopt_shape){-1};
    if (shape.rank >= 0)
      add_argument(n, n->proto->output[i], type->elem_type, shape);
  }
}

// ---- What a survey says of values ----

static json_t *describe_lengths(const qopt_dim *lengths, int count) {
  json_t *list = json_array();
  for (int i = 0; i < count; i++)
    json_array_append_new(list, qopt_dim_is_static(lengths[i])
                                    ? json_integer(lengths[i])
                                    : json_string(qopt_print_dim(lengths[i]).text));
  return list;
}

void onnx_describe_values(onnx_walk *w, onnx_node *n) {
  enum { MAX_ELEMENTS = 2 * QOPT_MAX_RANK };
  json_t *values = json_object_get(w->model->options.survey, "values");
  for (ptrdiff_t i = 0; i < shlen(w->model->values); i++) {
    const onnx_value *value = &w->model->values[i].value;
    if (!qopt_present(value->tensor) || value->initializer || value->bound || value->has_two_bits)
      continue;
    qopt_shape shape = qopt_shape_of(value->tensor);
    qopt_dim count = qopt_shape_count(shape), elements[MAX_ELEMENTS];
    bool is_known = count > 0 && count <= MAX_ELEMENTS;
    for (int k = 0; is_known && k < count; k++)
      is_known = (elements[k] = onnx_known_element(n, value->tensor, k)) != QOPT_DIM_INVALID;
    json_object_set_new(values, w->model->values[i].key,
                        json_pack("{ss so so*}", "format",
                                  qopt_format_name(qopt_format_of(value->tensor)), "shape",
                                  describe_lengths(shape.dims, shape.rank), "elements",
                                  is_known ? describe_lengths(elements, (int)count) : NULL));
  }
}
