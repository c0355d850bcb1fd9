#include "dialect/shape.h"

#include <math.h>
#include <string.h>

static const char unnamed_size[] = "_";

static MlirType (*const float_types[QOPT_FORMAT_COUNT])(MlirContext) = {
    [QOPT_F16] = mlirF16TypeGet,
    [QOPT_BF16] = mlirBF16TypeGet,
    [QOPT_F32] = mlirF32TypeGet,
    [QOPT_F64] = mlirF64TypeGet,
    [QOPT_E4M3] = mlirFloat8E4M3FNTypeGet,
    [QOPT_E5M2] = mlirFloat8E5M2TypeGet,
    [QOPT_E4M3FNUZ] = mlirFloat8E4M3FNUZTypeGet,
    [QOPT_E5M2FNUZ] = mlirFloat8E5M2FNUZTypeGet,
    [QOPT_E2M3] = mlirFloat6E2M3FNTypeGet,
    [QOPT_E3M2] = mlirFloat6E3M2FNTypeGet,
    [QOPT_E2M1] = mlirFloat4E2M1FNTypeGet,
    [QOPT_E8M0] = mlirFloat8E8M0FNUTypeGet,
};

MlirType qopt_element_type(MlirContext mlir, qopt_format format) {
  const qopt_format_info *info = qopt_format_describe(format);
  if (info->is_float)
    return float_types[format](mlir);
  if (format == QOPT_BOOL)
    return mlirIntegerTypeGet(mlir, 1);
  return (info->is_signed ? mlirIntegerTypeGet : mlirIntegerTypeUnsignedGet)(mlir, info->bits);
}

qopt_format qopt_type_format(MlirType type) {
  if (mlirTypeIsARankedTensor(type))
    type = mlirShapedTypeGetElementType(type);
  if (mlirTypeIsAF32(type))
    return QOPT_F32;
  if (mlirTypeIsAInteger(type)) {
    unsigned bits = mlirIntegerTypeGetWidth(type);
    if (mlirIntegerTypeIsSigned(type) || bits > 64)
      return QOPT_FORMAT_NONE;
    uint8_t code = mlirIntegerTypeIsUnsigned(type) ? kDLUInt : kDLInt;
    return bits == 1 && code == kDLInt ? QOPT_BOOL
                                       : qopt_format_from_dlpack((DLDataType){code, bits, 1});
  }
  for (int format = 0; format < QOPT_FORMAT_COUNT; format++)
    if (float_types[format] && mlirTypeEqual(type, float_types[format](mlirTypeGetContext(type))))
      return format;
  return QOPT_FORMAT_NONE;
}

MlirType qopt_tensor_type(MlirContext mlir, qopt_format format, qopt_shape shape) {
  int64_t lengths[QOPT_MAX_RANK];
  MlirAttribute names[QOPT_MAX_RANK];
  int num_names = 0;
  bool needs_names = false;
  for (int axis = 0; axis < shape.rank; axis++) {
    lengths[axis] = shape.dims[axis] < 0 ? QOPT_DIM_INVALID : shape.dims[axis];
    if (qopt_dim_is_static(shape.dims[axis]))
      continue;
    lengths[axis] = mlirShapedTypeGetDynamicSize();
    names[num_names] = qopt_dim_attr(mlir, shape.dims[axis]);
    needs_names |= strcmp(qopt_as_string(names[num_names++], ""), unnamed_size) != 0;
  }
  return mlirRankedTensorTypeGet(shape.rank, lengths, qopt_element_type(mlir, format),
                                 needs_names ? mlirArrayAttrGet(mlir, num_names, names)
                                             : mlirAttributeGetNull());
}

qopt_shape qopt_type_shape(MlirType type) {
  qopt_shape shape = {.rank = (int)mlirShapedTypeGetRank(type)};
  MlirAttribute names = mlirRankedTensorTypeGetEncoding(type);
  for (int axis = 0, next_name = 0; axis < shape.rank; axis++) {
    if (mlirShapedTypeIsStaticDim(type, axis)) {
      int64_t length = mlirShapedTypeGetDimSize(type, axis);
      shape.dims[axis] = length < QOPT_DIM_INVALID ? length : QOPT_DIM_INVALID;
    } else if (qopt_present(names)) {
      shape.dims[axis] = qopt_as_dim(mlirArrayAttrGetElement(names, next_name++));
    } else {
      shape.dims[axis] = qopt_dim_parse(mlirTypeGetContext(type), unnamed_size);
    }
  }
  return shape;
}

const char *qopt_type_problem(MlirType type) {
  if (!mlirTypeIsARankedTensor(type))
    return "it is not a ranked tensor";
  if (qopt_type_format(type) == QOPT_FORMAT_NONE)
    return "its element type is not one of qopt's formats";
  if (mlirShapedTypeGetRank(type) > QOPT_MAX_RANK)
    return "its rank is above the limit of 8";

  int dynamic_axes = 0;
  for (int axis = 0; axis < mlirShapedTypeGetRank(type); axis++)
    dynamic_axes += mlirShapedTypeIsDynamicDim(type, axis);
  MlirAttribute names = mlirRankedTensorTypeGetEncoding(type);
  if (qopt_present(names) &&
      (!mlirAttributeIsAArray(names) || mlirArrayAttrGetNumElements(names) != dynamic_axes))
    return "its encoding must list one size for each dynamic axis";

  qopt_shape shape = qopt_type_shape(type);
  qopt_dim static_count = 1;
  for (int axis = 0; axis < shape.rank; axis++) {
    bool is_static = qopt_dim_is_static(shape.dims[axis]);
    if (is_static && mlirShapedTypeIsDynamicDim(type, axis))
      return "a dynamic axis must be a sum of products of named sizes";
    if (is_static && shape.dims[axis] > 0)
      static_count = qopt_dim_mul(static_count, shape.dims[axis]);
  }
  if (static_count > QOPT_MAX_ELEMENTS)
    return "it has more than the limit of 2^48 elements";
  if (qopt_shape_count(shape) == QOPT_DIM_INVALID)
    return "its dynamic sizes are too complicated";
  if (!mlirTypeEqual(type,
                     qopt_tensor_type(mlirTypeGetContext(type), qopt_type_format(type), shape)))
    return "its sizes are not in canonical form, such as \"2*m*n+m+1\"";
  return NULL;
}

bool qopt_shape_equal(qopt_shape a, qopt_shape b) {
  return a.rank == b.rank && memcmp(a.dims, b.dims, a.rank * sizeof a.dims[0]) == 0;
}

bool qopt_has_static_shape(MlirValue value) {
  return mlirShapedTypeHasStaticShape(mlirValueGetType(value));
}

qopt_dim qopt_shape_span(qopt_shape shape, int begin, int end) {
  qopt_dim product = 1;
  for (int axis = begin; axis < end; axis++)
    product = qopt_dim_mul(product, shape.dims[axis]);
  return product;
}

qopt_label qopt_print_shape(qopt_shape shape) {
  qopt_label out = {""};
  for (int axis = 0; axis < shape.rank; axis++)
    out = qopt_labelf("%s%s%s", out.text, axis ? ", " : "", qopt_print_dim(shape.dims[axis]).text);
  return qopt_labelf("[%s]", out.text);
}

bool qopt_format_contains(qopt_format wide, qopt_format narrow) {
  const qopt_format_info *w = qopt_format_describe(wide), *n = qopt_format_describe(narrow);
  if (wide == narrow || w->max < n->max || w->min > n->min)
    return wide == narrow;
  if (!n->is_float)
    return !w->is_float || fmax(n->max, -n->min) <= ldexp(1, w->mantissa_bits + 1);
  return w->specials == QOPT_SPECIALS_IEEE && w->mantissa_bits >= n->mantissa_bits &&
         w->bias + w->mantissa_bits >= n->bias + n->mantissa_bits + (narrow == QOPT_E8M0);
}

bool qopt_format_is_arithmetic(qopt_format format) {
  const qopt_format_info *info = qopt_format_describe(format);
  return format == QOPT_BOOL || (info->is_signed && info->bits >= (info->is_float ? 16 : 8));
}

qopt_block qopt_block_along(int rank, int axis, int64_t size, int64_t others) {
  qopt_block block = {.rank = rank};
  for (int i = 0; i < rank; i++)
    block.size[i] = i == axis ? size : others;
  return block;
}

qopt_block qopt_block_canonical(qopt_block block, qopt_shape shape) {
  for (int axis = 0; axis < block.rank && axis < shape.rank; axis++) {
    if (shape.dims[axis] == 1)
      block.size[axis] = 1;
    else if (shape.dims[axis] > 0 && block.size[axis] >= shape.dims[axis])
      block.size[axis] = QOPT_WHOLE_AXIS;
  }
  return block;
}

qopt_shape qopt_blocks_in(qopt_shape shape, qopt_block block) {
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = block.size[axis] == QOPT_WHOLE_AXIS
                           ? 1
                           : qopt_dim_ceil_div(shape.dims[axis], block.size[axis]);
  return shape;
}

/// A flat index is a number whose digits alternate between a position inside a block and a choice
/// of block. Reshapes keep the digits; they only regroup them into axes.
typedef struct digits {
  int count;
  struct {
    bool inside;
    qopt_dim base;
  } at[2 * QOPT_MAX_RANK]; ///< Most significant first.
} digits;

static void push_digit(digits *all, bool inside, qopt_dim base) {
  if (base == 1)
    return;
  if (all->count > 0 && all->at[all->count - 1].inside == inside)
    base = qopt_dim_mul(base, all->at[--all->count].base);
  all->at[all->count].inside = inside;
  all->at[all->count++].base = base;
}

/// Takes as much of `*length` as the last digit offers, if that digit is of the kind asked for.
static qopt_dim take_digit(digits *all, bool inside, qopt_dim *length) {
  if (all->count == 0 || all->at[all->count - 1].inside != inside)
    return 1;
  qopt_dim *base = &all->at[all->count - 1].base;
  qopt_dim taken = qopt_dim_divides(*length, *base)   ? *length
                   : qopt_dim_divides(*base, *length) ? *base
                                                      : 1;
  *length = qopt_dim_exact_div(*length, taken);
  *base = qopt_dim_exact_div(*base, taken);
  all->count -= *base == 1;
  return taken;
}

bool qopt_block_reshape(qopt_block block, qopt_shape from, qopt_shape to, qopt_block *result) {
  // Axes that the reshape leaves alone keep their blocks, even ragged ones.
  qopt_block found = {.rank = to.rank};
  while (from.rank > 0 && to.rank > 0 && qopt_last_dim(from) == qopt_last_dim(to))
    found.size[--to.rank] = block.size[--from.rank];

  digits all = {0};
  for (int axis = 0; axis < from.rank; axis++) {
    qopt_dim length = qopt_block_length(block, from, axis);
    if (from.dims[axis] == 0 || !qopt_dim_divides(length, from.dims[axis]))
      return false;
    push_digit(&all, false, qopt_dim_exact_div(from.dims[axis], length));
    push_digit(&all, true, length);
  }
  for (int axis = to.rank - 1; axis >= 0; axis--) {
    qopt_dim left = to.dims[axis];
    qopt_dim inside = take_digit(&all, true, &left);
    qopt_dim outside = take_digit(&all, false, &left);
    if (left != 1 || (outside != 1 && !qopt_dim_is_static(inside)))
      return false;
    found.size[axis] = outside == 1 && inside != 1 ? QOPT_WHOLE_AXIS : inside;
  }
  *result = found;
  return all.count == 0;
}
