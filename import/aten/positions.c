#include "import/aten/positions.h"

#include "dialect/requirements.h"

/// QOPT_DIM_INVALID if the graph records no example.
static int64_t example_of(const aten_node *n, qopt_dim dim) {
  const aten_examples *examples = n->examples;
  return qopt_dim_evaluate(dim, examples->names, examples->values, examples->count);
}

static void assume(aten_node *n, qopt_dim a, qopt_dim b, bool is_unequal) {
  qopt_requirement requirement = {qopt_dim_sub(b, a), is_unequal, .is_assumed = true};
  if (qopt_requirement_is_proved(requirement))
    return;
  qopt_label condition = qopt_labelf("%s %s %s", qopt_print_dim(a).text,
                                     is_unequal ? "!=" : "<=", qopt_print_dim(b).text);
  if (qopt_dim_is_static(requirement.size))
    aten_refuse(n, "cannot show that %s", condition.text);
  qopt_label text = qopt_labelf("%s: was traced for sizes with %s; export it with these inputs",
                                qopt_print_location(n->b->loc).text, condition.text);
  requirement.text = text.text;
  qopt_require(n->b, requirement);
}

void aten_assume_at_most(aten_node *n, qopt_dim a, qopt_dim b) {
  assume(n, a, b, false);
}

void aten_assume_unequal(aten_node *n, qopt_dim a, qopt_dim b) {
  assume(n, a, b, true);
}

/// Whether a <= b for all sizes, or failing that for the example's.
static bool seems_at_most(aten_node *n, qopt_dim a, qopt_dim b) {
  if (qopt_dim_at_most(a, b) || qopt_dim_at_most(qopt_dim_add(b, 1), a))
    return qopt_dim_at_most(a, b);
  int64_t gap = example_of(n, qopt_dim_sub(b, a));
  if (gap == QOPT_DIM_INVALID)
    aten_refuse(n, "cannot tell whether %s <= %s", qopt_print_dim(a).text, qopt_print_dim(b).text);
  return gap >= 0;
}

qopt_dim aten_position(aten_node *n, const char *name, qopt_dim length) {
  qopt_dim position = 0;
  if (aten_find_tensor(n, name))
    aten_refuse(n, "'%s' is not known until the graph runs", name);
  aten_sizes(n, name, &position, 1);
  if (seems_at_most(n, 0, position)) {
    aten_assume_at_most(n, 0, position);
    return position;
  }
  aten_assume_at_most(n, position, -1);
  return qopt_dim_add(position, length);
}

qopt_dim aten_range_start(aten_node *n, const char *name, qopt_dim length, qopt_dim count) {
  qopt_dim start = aten_position(n, name, length);
  aten_assume_at_most(n, 0, start);
  aten_assume_at_most(n, qopt_dim_add(start, count), length);
  return start;
}

/// A slice is empty if any one of four things holds.
static void assume_empty(aten_node *n, qopt_dim start, qopt_dim end, qopt_dim length) {
  const qopt_dim pairs[][2] = {{end, start}, {length, start}, {end, 0}, {length, 0}};
  for (int proves = 1; proves >= 0; proves--) {
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
      if (proves ? qopt_dim_at_most(pairs[i][0], pairs[i][1])
                 : seems_at_most(n, pairs[i][0], pairs[i][1])) {
        aten_assume_at_most(n, pairs[i][0], pairs[i][1]);
        return;
      }
    }
  }
  aten_refuse(n, "cannot show that the slice is empty");
}

qopt_dim aten_slice_start(aten_node *n, qopt_dim length, qopt_dim count) {
  int64_t step = aten_int(n, "step", 1);
  qopt_dim start = aten_position(n, "start", length);
  qopt_dim end = aten_has(n, "end") ? aten_position(n, "end", length) : length;
  end = end == QOPT_MAX_ELEMENTS ? length : end;
  if (step < 1)
    aten_reject(n, "a slice needs a positive step");
  if (count == 0) {
    assume_empty(n, start, end, length);
    return 0;
  }

  // Each end is clamped or not. Where the example allows both, one way may match `count` exactly.
  for (int is_exact = 1; is_exact >= 0; is_exact--) {
    for (int way = 0; way < 4; way++) {
      qopt_dim first = way & 1 ? 0 : start, last = way & 2 ? length : end;
      qopt_dim below = way & 1 ? start : 0, above = way & 2 ? end : length;
      qopt_dim found = qopt_dim_ceil_div(qopt_dim_sub(last, first),
                                         step < QOPT_MAX_ELEMENTS ? step : QOPT_MAX_ELEMENTS);
      if ((is_exact && found != count) || !seems_at_most(n, below, first) ||
          !seems_at_most(n, last, above))
        continue;
      aten_assume_at_most(n, below, first);
      aten_assume_at_most(n, last, above);
      aten_assume_at_most(n, 0, count);
      aten_assume_at_most(n, found, count);
      aten_assume_at_most(n, count, found);
      return first;
    }
  }
  aten_refuse(n, "cannot show where the slice starts");
}
