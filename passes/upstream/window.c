// linalg's convolutions and pools, named or generic, in any layout. They are known by a first
// operand with subscripts of the form `place * stride + tap * dilation`.
#include "dialect/constant.h"
#include "passes/upstream/importer.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/AffineMap.h>

enum { IMAGE, FILTER, RESULT, OPERANDS, MAX_LOOPS = 12 };

/// The roles of the loops that no window slides along, by which operands they index.
enum {
  BATCH = 1 << IMAGE | 1 << RESULT,
  GROUP = 1 << IMAGE | 1 << FILTER | 1 << RESULT,
  CHANNEL = 1 << IMAGE | 1 << FILTER,
  OUTPUT = 1 << FILTER | 1 << RESULT,
};

typedef struct sliding_op {
  upstream_importer *im;
  MlirOperation op;
  int num_loops;
  MlirValue tensors[OPERANDS];
  int axis_of[OPERANDS][MAX_LOOPS]; ///< The axis that the loop alone indexes, or -1.
  qopt_window window;
  int sliding[OPERANDS][QOPT_MAX_GENERAL_WINDOW_RANK]; ///< The axes that each of the window's has.
} sliding_op;

// ---- Indexing maps ----

static MlirAffineMap map_of(MlirAttribute maps, intptr_t operand) {
  return mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, operand));
}

bool upstream_slides(MlirAttribute maps) {
  for (intptr_t axis = 0; axis < mlirAffineMapGetNumResults(map_of(maps, 0)); axis++) {
    MlirAffineExpr expr = mlirAffineMapGetResult(map_of(maps, 0), axis);
    if (mlirAffineExprIsAAdd(expr) &&
        !mlirAffineExprIsAConstant(mlirAffineBinaryOpExprGetRHS(expr)))
      return true;
  }
  return false;
}

/// Reads `loop` or `loop * factor`. Gives -1 for anything else.
static int read_term(MlirAffineExpr expr, int64_t *factor) {
  *factor = 1;
  if (mlirAffineExprIsAMul(expr) && mlirAffineExprIsAConstant(mlirAffineBinaryOpExprGetRHS(expr))) {
    *factor = mlirAffineConstantExprGetValue(mlirAffineBinaryOpExprGetRHS(expr));
    expr = mlirAffineBinaryOpExprGetLHS(expr);
  }
  return mlirAffineExprIsADim(expr) ? (int)mlirAffineDimExprGetPosition(expr) : -1;
}

/// The other two operands have been read. Their two loops then have no other role.
static bool read_sliding_axis(sliding_op *s, MlirAffineExpr sum, int axis) {
  int64_t factors[2];
  int loops[] = {read_term(mlirAffineBinaryOpExprGetLHS(sum), &factors[0]),
                 read_term(mlirAffineBinaryOpExprGetRHS(sum), &factors[1])};
  if (loops[0] < 0 || loops[1] < 0 || s->window.rank == QOPT_MAX_GENERAL_WINDOW_RANK)
    return false;
  int side = s->axis_of[RESULT][loops[0]] < 0, place = loops[side], tap = loops[!side],
      i = s->window.rank++;
  if (s->axis_of[RESULT][place] < 0 || s->axis_of[FILTER][place] >= 0 ||
      s->axis_of[FILTER][tap] < 0 || s->axis_of[RESULT][tap] >= 0)
    return false;
  s->sliding[IMAGE][i] = axis;
  s->sliding[FILTER][i] = s->axis_of[FILTER][tap];
  s->sliding[RESULT][i] = s->axis_of[RESULT][place];
  s->axis_of[FILTER][tap] = s->axis_of[RESULT][place] = -1;
  qopt_dim size = qopt_shape_of(s->tensors[FILTER]).dims[s->sliding[FILTER][i]];
  s->window.axes[i] = (struct qopt_window_axis){size, factors[side], factors[!side]};
  return true;
}

static bool read_map(sliding_op *s, int operand, MlirAffineMap map) {
  for (int loop = 0; loop < MAX_LOOPS; loop++)
    s->axis_of[operand][loop] = -1;
  for (int axis = 0; axis < mlirAffineMapGetNumResults(map); axis++) {
    MlirAffineExpr expr = mlirAffineMapGetResult(map, axis);
    int loop = mlirAffineExprIsADim(expr) ? (int)mlirAffineDimExprGetPosition(expr) : -1;
    if (loop >= 0 && s->axis_of[operand][loop] < 0)
      s->axis_of[operand][loop] = axis;
    else if (operand != IMAGE || !mlirAffineExprIsAAdd(expr) || !read_sliding_axis(s, expr, axis))
      return false;
  }
  return true;
}

static int role_of(const sliding_op *s, int loop) {
  int role = 0;
  for (int operand = 0; operand < OPERANDS; operand++)
    role |= (s->axis_of[operand][loop] >= 0) << operand;
  return role;
}

/// Inputs after the second must be scalars, such as zero points.
static bool read_operands(sliding_op *s, MlirAttribute maps) {
  int last = qopt_num_operands(s->op) - 1, num_idle = 0;
  s->num_loops = (int)mlirAffineMapGetNumDims(map_of(maps, 0));
  bool is_window =
      last >= RESULT && mlirOperationGetNumResults(s->op) == 1 && s->num_loops <= MAX_LOOPS;
  for (int i = RESULT; is_window && i < last; i++)
    is_window = mlirAffineMapGetNumResults(map_of(maps, i)) == 0;
  for (int operand = RESULT; is_window && operand >= IMAGE; operand--) {
    int index = operand == RESULT ? last : operand;
    s->tensors[operand] = upstream_tensor(s->im, qopt_operand(s->op, index));
    is_window = qopt_present(s->tensors[operand]) && read_map(s, operand, map_of(maps, index));
  }
  for (int loop = 0; is_window && loop < s->num_loops; loop++) {
    int role = role_of(s, loop);
    num_idle += role == 0;
    is_window = role == 0 || role == BATCH || role == GROUP || role == CHANNEL || role == OUTPUT;
    qopt_dim length = QOPT_DIM_INVALID;
    for (int operand = 0; is_window && operand < OPERANDS; operand++) {
      if (s->axis_of[operand][loop] < 0)
        continue;
      qopt_dim own = qopt_shape_of(s->tensors[operand]).dims[s->axis_of[operand][loop]];
      is_window = length == QOPT_DIM_INVALID || upstream_equate(s->im, length, own);
      length = own;
    }
  }
  if (!is_window || num_idle != 2 * s->window.rank)
    upstream_decline(
        s->im, "its subscripts are not those of a convolution or a pool over up to three axes");
  return is_window && num_idle == 2 * s->window.rank;
}

// ---- Layouts ----

/// An operand's axes in the order that qopt_convolve wants, and their shape once they are merged.
typedef struct layout {
  qopt_permutation order;
  qopt_shape merged;
} layout;

static void append_role(const sliding_op *s, int operand, int role, int merged_axis, layout *l) {
  for (int loop = 0; loop < s->num_loops; loop++) {
    if (role_of(s, loop) != role)
      continue;
    int axis = s->axis_of[operand][loop];
    l->order.from[l->order.rank++] = axis;
    l->merged.dims[merged_axis] =
        qopt_dim_mul(l->merged.dims[merged_axis], qopt_shape_of(s->tensors[operand]).dims[axis]);
  }
}

/// A pool does not tell its batch from its channels, so the last such loop counts as the channels.
static layout layout_of(const sliding_op *s, int operand, bool is_pool) {
  layout l = {.merged = {s->window.rank + 2, {1, 1}}};
  append_role(s, operand, operand == FILTER ? GROUP : BATCH, 0, &l);
  append_role(s, operand, operand == FILTER ? OUTPUT : GROUP, operand != FILTER, &l);
  append_role(s, operand, operand == RESULT ? OUTPUT : CHANNEL, 1, &l);
  qopt_shape shape = qopt_shape_of(s->tensors[operand]);
  if (is_pool && l.order.rank == 2)
    l.merged =
        (qopt_shape){l.merged.rank, {shape.dims[l.order.from[0]], shape.dims[l.order.from[1]]}};
  for (int i = 0; i < s->window.rank; i++) {
    l.order.from[l.order.rank++] = s->sliding[operand][i];
    l.merged.dims[i + 2] = shape.dims[s->sliding[operand][i]];
  }
  return l;
}

static MlirValue to_layout(const sliding_op *s, int operand, bool is_pool, MlirValue x) {
  layout l = layout_of(s, operand, is_pool);
  x = qopt_broadcast_to(&s->im->b, x, qopt_shape_of(s->tensors[operand]));
  return qopt_reshape(&s->im->b, qopt_transpose(&s->im->b, x, l.order), l.merged);
}

/// The op may have fewer places than fit into its image.
static MlirValue from_layout(const sliding_op *s, bool is_pool, MlirValue x) {
  qopt_builder *b = &s->im->b;
  layout l = layout_of(s, RESULT, is_pool);
  qopt_shape shape = qopt_shape_of(s->tensors[RESULT]), sorted = shape;
  for (int axis = 2; axis < l.merged.rank; axis++)
    x = qopt_slice(b, x, axis, 0, l.merged.dims[axis], 1);
  for (int axis = 0; axis < shape.rank; axis++)
    sorted.dims[axis] = shape.dims[l.order.from[axis]];
  return qopt_transpose(b, qopt_reshape(b, x, sorted), qopt_invert_permutation(l.order));
}

/// Makes zeros that were put around the image into the window's padding, which costs no copy.
static void absorb_padding(sliding_op *s) {
  MlirOperation pad = qopt_producer(qopt_operand(s->op, IMAGE));
  if (!upstream_is(pad, "tensor.pad") || qopt_num_operands(pad) != 1)
    return;
  MlirOperation value = qopt_producer(qopt_operand(mlirBlockGetTerminator(qopt_body(pad)), 0));
  int64_t low[QOPT_MAX_RANK] = {0}, high[QOPT_MAX_RANK] = {0};
  qopt_as_ints(qopt_attr(pad, "static_low"), low, QOPT_MAX_RANK);
  qopt_as_ints(qopt_attr(pad, "static_high"), high, QOPT_MAX_RANK);
  qopt_window window = s->window;
  for (int i = 0; i < window.rank; i++) {
    int axis = s->sliding[IMAGE][i];
    window.axes[i].before = low[axis];
    window.axes[i].after = high[axis];
    low[axis] = high[axis] = 0;
  }
  bool is_zeros = upstream_is(value, "arith.constant") && qopt_real_of(value, "value", 1) == 0;
  for (int axis = 0; axis < QOPT_MAX_RANK; axis++)
    is_zeros &= low[axis] == 0 && high[axis] == 0;
  if (is_zeros) {
    s->window = window;
    s->tensors[IMAGE] = upstream_tensor(s->im, qopt_operand(pad, 0));
  }
}

// ---- The body ----

/// Computes a value of the body on the whole of one operand. Null if it needs another as well.
static MlirValue compute_on(sliding_op *s, int operand, MlirValue old, int depth) {
  enum { MAX_DEPTH = 8 };
  MlirBlock body = qopt_body(s->op);
  MlirOperation op = qopt_producer(old);
  if (mlirValueIsABlockArgument(old) && qopt_same(mlirBlockArgumentGetOwner(old), body)) {
    intptr_t index = mlirBlockArgumentGetArgNumber(old);
    bool is_scalar = index >= RESULT && index < qopt_num_operands(s->op) - 1;
    return index == operand ? s->tensors[operand]
           : is_scalar      ? upstream_tensor(s->im, qopt_operand(s->op, (int)index))
                            : QOPT_NO_VALUE;
  }
  if (!qopt_present(op) || !qopt_same(mlirOperationGetBlock(op), body))
    return upstream_tensor(s->im, old);
  for (int i = 0; i < qopt_num_operands(op); i++) {
    MlirValue x =
        depth < MAX_DEPTH ? compute_on(s, operand, qopt_operand(op, i), depth + 1) : QOPT_NO_VALUE;
    if (!qopt_present(x))
      return x;
    hmput(s->im->tensors, qopt_operand(op, i).ptr, x);
  }
  return upstream_elementwise(s->im, op);
}

static MlirValue pool(sliding_op *s, const upstream_reduction *r) {
  qopt_builder *b = &s->im->b;
  MlirValue x = compute_on(s, IMAGE, r->term, 0);
  bool reads_only_taps = qopt_shape_of(s->tensors[FILTER]).rank == s->window.rank;
  if (!qopt_present(x) || !reads_only_taps || r->skips_nan || r->kind == QOPT_MIN ||
      !qopt_format_contains(QOPT_F64, qopt_format_of(x)) ||
      (r->kind == QOPT_SUM && !qopt_format_is_float(qopt_format_of(x))))
    return upstream_decline(s->im, "qopt pools only by a maximum, or by a sum of floats");
  x = to_layout(s, IMAGE, true, x);
  x = r->kind == QOPT_SUM && qopt_format_of(x) != QOPT_F64 ? qopt_cast(b, x, QOPT_F32) : x;
  qopt_pooling pooling = {s->window, .divisor = 1};
  const char *problem = qopt_pooling_problem(pooling, qopt_shape_of(x));
  if (problem)
    return upstream_decline(s->im, "%s", problem);
  return from_layout(s, true,
                     (r->kind == QOPT_SUM ? qopt_average_pool : qopt_max_pool)(b, x, pooling));
}

static bool is_widened_argument(const sliding_op *s, MlirValue old) {
  old = upstream_is(qopt_producer(old), "arith.extf") ? qopt_operand(qopt_producer(old), 0) : old;
  return qopt_same(old, mlirBlockGetArgument(qopt_body(s->op), IMAGE));
}

static MlirValue convolve(sliding_op *s, MlirOperation product) {
  qopt_builder *b = &s->im->b;
  bool has_floats = upstream_is(product, "arith.mulf");
  if (has_floats && is_widened_argument(s, qopt_operand(product, IMAGE)))
    absorb_padding(s);
  qopt_offset_codes factors[2];
  for (int operand = IMAGE; operand <= FILTER; operand++) {
    MlirValue x = compute_on(s, operand, qopt_operand(product, operand), 0);
    factors[operand] = qopt_present(x) ? upstream_read_factor(b, x) : (qopt_offset_codes){0};
    MlirValue zero = factors[operand].zero_point;
    if (!qopt_present(x) || !upstream_can_multiply(factors[operand]) ||
        (qopt_present(zero) && qopt_count_of(zero) != 1))
      return upstream_decline(
          s->im, "qopt convolves floats of up to 32 bits, and bytes with one zero point");
    factors[operand].codes = to_layout(s, operand, false, factors[operand].codes);
  }
  qopt_shape image = qopt_shape_of(factors[IMAGE].codes),
             filter = qopt_shape_of(factors[FILTER].codes);
  qopt_dim groups = qopt_dim_exact_div(image.dims[1], filter.dims[1]);
  const char *problem = qopt_convolve_problem(image, filter, s->window, groups);
  if (problem)
    return upstream_decline(s->im, "%s", problem);
  if (!upstream_sums_fit(s->im, factors[IMAGE], factors[FILTER],
                         qopt_shape_span(filter, 1, filter.rank),
                         upstream_format(mlirValueGetType(qopt_result(product)))) ||
      (!has_floats && qopt_window_taps(s->window) > QOPT_MAX_INTEGER_TAPS))
    return upstream_decline(s->im, "its sums are too long, or need more than 32 bits");
  return from_layout(
      s, false,
      has_floats ? qopt_convolve(b, factors[IMAGE].codes, factors[FILTER].codes, QOPT_NO_VALUE,
                                 s->window, groups)
                 : qopt_convolve_integers(b, factors[IMAGE], factors[FILTER], s->window, groups));
}

bool upstream_sliding_op(upstream_importer *im, MlirOperation op, MlirAttribute maps) {
  sliding_op s = {im, op};
  upstream_reduction r;
  if (!read_operands(&s, maps) || !upstream_read_reduction(im, op, 0, &r))
    return false;
  MlirOperation term = qopt_producer(r.term);
  bool multiplies =
      r.kind == QOPT_SUM && (upstream_is(term, "arith.mulf") || upstream_is(term, "arith.muli"));
  MlirValue x = multiplies ? convolve(&s, term) : pool(&s, &r);
  x = qopt_present(x) ? upstream_add_initial(im, &r, s.tensors[RESULT], x) : x;
  if (qopt_present(x))
    hmput(im->tensors, qopt_result(op).ptr, x);
  return qopt_present(x);
}
