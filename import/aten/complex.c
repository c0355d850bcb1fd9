#include "import/aten/complex.h"

#include "import/aten/walk.h"
#include "runtime/status.h"

#include <string.h>

static bool is_complex(const aten_node *n, const char *name) {
  const aten_tensor *tensor = aten_find_tensor(n, name);
  return tensor && tensor->meta.is_complex;
}

/// Whether each place of the result holds a real part.
static MlirValue real_places(aten_node *n) {
  MlirValue part = qopt_iota(n->b, n->shape, n->shape.rank - 1);
  return qopt_compare(n->b, QOPT_CMPI_EQ, part, qopt_splat_like(n->b, part, 0));
}

/// A real tensor or number, in both places of each of the result's elements.
static MlirValue spread(aten_node *n, aten_operand real) {
  if (qopt_present(real.tensor)) {
    qopt_shape shape = qopt_shape_of(real.tensor);
    if (shape.rank >= n->shape.rank)
      aten_reject(n, "an operand has more axes than the result");
    shape.dims[shape.rank++] = 1;
    real = aten_of(qopt_reshape(n->b, real.tensor, shape));
  }
  return aten_expand(n, real, QOPT_F32, n->shape);
}

/// The real part of an argument, or with `index` 1 its imaginary part, spread in the same way.
static MlirValue part_of(aten_node *n, const char *name, int index) {
  if (!is_complex(n, name))
    return spread(n, index ? aten_of_real(0) : aten_argument(n, name));
  MlirValue x = aten_value(n, name);
  x = qopt_slice(n->b, x, qopt_shape_of(x).rank - 1, index, 1, 1);
  return aten_expand(n, aten_of(x), QOPT_F32, n->shape);
}

static MlirValue polar(aten_node *n) {
  MlirValue angle = aten_cast(n, aten_value(n, "angle"), QOPT_F32);
  MlirValue cosine = spread(n, aten_of(qopt_unary(n->b, QOPT_OP_COS, angle)));
  MlirValue sine = spread(n, aten_of(qopt_unary(n->b, QOPT_OP_SIN, angle)));
  MlirValue unit = qopt_select(n->b, real_places(n), cosine, sine);
  return qopt_binary(n->b, QOPT_OP_MULF, spread(n, aten_argument(n, NULL)), unit);
}

/// (a + bi)(c + di) = a (c + di) + b (-d + ci)
static MlirValue multiply(aten_node *n) {
  qopt_builder *b = n->b;
  MlirValue is_real = real_places(n), c = part_of(n, "other", 0), d = part_of(n, "other", 1);
  MlirValue other = qopt_select(b, is_real, c, d);
  MlirValue turned = qopt_select(b, is_real, qopt_unary(b, QOPT_OP_NEGF, d), c);
  MlirValue first = qopt_binary(b, QOPT_OP_MULF, part_of(n, NULL, 0), other);
  return qopt_binary(b, QOPT_OP_ADDF, first,
                     qopt_binary(b, QOPT_OP_MULF, part_of(n, NULL, 1), turned));
}

static MlirValue nothing(aten_node *n) {
  (void)n;
  return QOPT_NO_VALUE;
}

bool aten_is_complex_node(const aten_node *n) {
  bool found = false;
  for (int i = 0; i < arrlen(n->results); i++)
    found |= n->results[i]->meta.is_complex;
  const json_t *inputs = json_object_get(n->json, "inputs"), **references = NULL;
  for (size_t i = 0; i < json_array_size(inputs); i++) {
    const json_t *argument = json_object_get(json_array_get(inputs, i), "arg");
    aten_collect_tensors(argument, &references);
    aten_collect_tensors(json_object_get(argument, "as_optional_tensor"), &references);
    aten_collect_tensors(json_object_get(argument, "as_optional_tensors"), &references);
  }
  for (int i = 0; i < arrlen(references); i++) {
    const aten_tensor *tensor = shget(n->scope->tensors, aten_text(references[i], "name"));
    found |= tensor && tensor->meta.is_complex;
  }
  arrfree(references);
  return found;
}

/// Whether the ordinary converter moves both parts of each element together.
static bool moves_pairs(aten_node *n, const aten_operator *ordinary) {
  if (!is_complex(n, NULL) || arrlen(n->results) != 1 || !n->results[0]->meta.is_complex)
    return false;
  if (strcmp(ordinary->name, "aten.slice") == 0 || strcmp(ordinary->name, "aten.select") == 0)
    return aten_int(n, "dim", 0) >= 0;
  return ordinary->convert == aten_find_operator("aten.view.default", &(bool){0})->convert ||
         strcmp(ordinary->name, "aten.expand") == 0 || strcmp(ordinary->name, "aten.to") == 0 ||
         strcmp(ordinary->name, "aten._to_copy") == 0 || strcmp(ordinary->name, "aten.clone") == 0;
}

const aten_operator *aten_find_complex_operator(aten_node *n, const char *target,
                                                const aten_operator *ordinary) {
  static const aten_operator operators[] = {
      {"aten.polar.default", "", polar},
      {"aten.mul.Tensor", "", multiply},
      {"aten.mul.Scalar", "", multiply},
      {"aten.view_as_complex.default", "", aten_self, 0, ATEN_SAME},
      {"aten.view_as_real.default", "", aten_self, 0, ATEN_SAME},
      {"aten._assert_tensor_metadata.default", "", nothing},
  };
  for (int i = 0; i < QOPT_COUNT(operators); i++)
    if (strcmp(operators[i].name, target) == 0)
      return &operators[i];
  return ordinary && moves_pairs(n, ordinary) ? ordinary : NULL;
}
