#include "lowering/plan/strips.h"

#include "dialect/kernel.h"

enum {
  MAX_STRIPS = 1 << 16,
  WHOLE_VECTORS = 16 ///< A strip with a multiple of this many columns is read 16 bytes at a time.
};

int64_t qopt_width_of(const qopt_strips *strips, MlirValue value) {
  struct qopt_width *widths = strips->widths; // A look-up assigns to its map.
  return widths ? hmget(widths, value.ptr) : 0;
}

// ---- Widths on the two sides of an op: each function gives 0 if the op mixes columns ----

static int64_t width_before_broadcast(MlirOperation op, int64_t width) {
  qopt_index_map map = qopt_view_map(op);
  int last = map.count - 1;
  if (last >= 0 && map.axes[last].stride == 0) { // Each source element fills a run of columns.
    if (!qopt_dim_divides(map.axes[last].length, width))
      return 0;
    width /= map.axes[last--].length;
  }
  if (last < 0 || map.axes[last].stride != 1 || map.axes[last].block != 1 ||
      !qopt_dim_divides(width, map.axes[last].length))
    return 0;
  return width;
}

/// How many neighbouring elements of the operand each element of the result takes in.
static int64_t columns_per_result(MlirOperation op, int operand, int64_t width) {
  qopt_reduction r;
  if (qopt_keeps_position(op, operand))
    return 1;
  if (qopt_kind(op) != QOPT_OP_REDUCE || !qopt_reduction_of(op, &r))
    return 0;
  if (r.inner != 1)
    return qopt_dim_divides(width, r.inner);
  return !r.is_ragged && qopt_dim_is_static(r.block) ? r.block : 0;
}

static int64_t width_before(MlirOperation op, int operand, int64_t width) {
  if (width == 0)
    return 0;
  return qopt_kind(op) == QOPT_OP_BROADCAST ? width_before_broadcast(op, width)
                                            : width * columns_per_result(op, operand, width);
}

static int64_t width_after(MlirOperation op, int operand, int64_t width) {
  int64_t columns = width ? columns_per_result(op, operand, width) : 0;
  return columns && width % columns == 0 ? width / columns : 0;
}

bool qopt_keeps_strip(const qopt_strips *strips, MlirOperation op, int operand) {
  if (!strips->widths)
    return true;
  int64_t width = qopt_width_of(strips, qopt_operand(op, operand));
  return width && width == width_before(op, operand, qopt_width_of(strips, qopt_result(op)));
}

// ---- Finding the widths ----

typedef struct cutter {
  qopt_strips strips;
  MlirOperation *ops; ///< The kernel's ops, without its return.
  qopt_dim rows;
} cutter;

/// Returns whether the value had no width, and now has.
static bool set_width(cutter *c, MlirValue value, qopt_dim width) {
  if (width == 0 || !qopt_dim_is_static(width) || qopt_width_of(&c->strips, value) ||
      !qopt_dim_divides(qopt_dim_mul(c->rows, width), qopt_count_of(value)))
    return false;
  hmput(c->strips.widths, value.ptr, width);
  return true;
}

/// The first op that works down the columns says how long a line is.
static bool find_first_width(cutter *c) {
  for (ptrdiff_t i = 0; i < arrlen(c->ops); i++) {
    MlirOperation op = c->ops[i];
    qopt_reduction r;
    if (qopt_kind(op) == QOPT_OP_REDUCE && qopt_reduction_of(op, &r) && r.inner != 1)
      return set_width(c, qopt_operand(op, 0), r.inner);
  }
  for (ptrdiff_t i = 0; i < arrlen(c->ops); i++) {
    MlirValue value = qopt_result(c->ops[i]);
    qopt_dim width = qopt_last_dim(qopt_shape_of(value));
    if (qopt_kind(c->ops[i]) == QOPT_OP_BROADCAST && qopt_dim_is_static(width) &&
        qopt_dim_divides(c->rows, qopt_rows_through(c->ops[i], 0)) &&
        width_before(c->ops[i], 0, width) && set_width(c, value, width))
      return true;
  }
  return false;
}

static void spread_widths(cutter *c) {
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (ptrdiff_t i = 0; i < arrlen(c->ops); i++) {
      MlirOperation op = c->ops[i];
      for (int k = 0; k < qopt_num_operands(op); k++) {
        MlirValue operand = qopt_operand(op, k), result = qopt_result(op);
        if (!qopt_dim_divides(c->rows, qopt_rows_through(op, k)))
          continue;
        has_grown |= set_width(c, result, width_after(op, k, qopt_width_of(&c->strips, operand)));
        has_grown |= set_width(c, operand, width_before(op, k, qopt_width_of(&c->strips, result)));
      }
    }
  }
}

/// Whatever lies outside a strip is computed again where it is read. A reduction cannot be.
static bool are_strips_independent(const cutter *c) {
  struct {
    const void *key;
  } *reduced = NULL, entry;
  bool ok = true;
  for (ptrdiff_t i = 0; ok && i < arrlen(c->ops); i++) {
    MlirOperation op = c->ops[i];
    bool has_width = qopt_width_of(&c->strips, qopt_result(op));
    entry.key = qopt_result(op).ptr;
    for (int k = 0; k < qopt_num_operands(op); k++) {
      bool reduces =
          qopt_kind(op) == QOPT_OP_REDUCE || hmgeti(reduced, qopt_operand(op, k).ptr) >= 0;
      if (reduces || (has_width && qopt_keeps_position(op, k)))
        ok &= qopt_dim_divides(c->rows, qopt_rows_through(op, k)) &&
              qopt_keeps_strip(&c->strips, op, k);
      if (reduces)
        hmputs(reduced, entry);
    }
  }
  hmfree(reduced);
  return ok;
}

// ---- Choosing how many ----

/// A number that the count of strips must divide; 1 if there can be no strips.
static int64_t most_strips(const cutter *c, MlirOperation results) {
  int64_t most = 0;
  for (ptrdiff_t i = 0; i < hmlen(c->strips.widths); i++)
    most = qopt_dim_gcd(most, c->strips.widths[i].value);
  for (int i = 0; i < qopt_num_operands(results); i++) {
    MlirValue result = qopt_operand(results, i);
    int64_t width = qopt_width_of(&c->strips, result);
    bool is_nibbles = qopt_format_bits(qopt_format_of(result)) == 4;
    if (width == 0 || (is_nibbles && width % 2 != 0)) // No two strips may share a byte.
      return 1;
    most = qopt_dim_gcd(most, is_nibbles ? width / 2 : width);
  }
  return most;
}

static int64_t choose_count(const cutter *c, int64_t most, int64_t elements) {
  int64_t widest = 0, best = 1;
  qopt_dim longest = 0;
  for (ptrdiff_t i = 0; i < hmlen(c->strips.widths); i++) {
    qopt_dim count = qopt_count_of((MlirValue){c->strips.widths[i].key});
    qopt_dim length = qopt_dim_exact_div(count, c->rows);
    longest = length > longest ? length : longest;
    widest = c->strips.widths[i].value > widest ? c->strips.widths[i].value : widest;
  }
  most = qopt_dim_gcd(most, widest / qopt_dim_gcd(widest, WHOLE_VECTORS));
  for (int64_t count = 2; count <= MAX_STRIPS && widest / count >= QOPT_NARROWEST_STRIP &&
                          qopt_dim_exact_div(longest, best) > elements;
       count++)
    best = most % count == 0 ? count : best;
  return best;
}

qopt_strips qopt_cut_into_strips(MlirOperation kernel, qopt_dim rows, int64_t elements) {
  cutter c = {{1}, qopt_list_ops(qopt_body(kernel)), rows};
  MlirOperation results = arrpop(c.ops);
  if (find_first_width(&c)) {
    spread_widths(&c);
    if (are_strips_independent(&c))
      c.strips.count = choose_count(&c, most_strips(&c, results), elements);
  }
  if (c.strips.count == 1)
    hmfree(c.strips.widths);
  arrfree(c.ops);
  return c.strips;
}
