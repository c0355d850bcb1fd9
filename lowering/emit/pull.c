#include "lowering/emit/pull.h"

#include "dialect/constant.h"
#include "lowering/emit/elementwise.h"
#include "lowering/emit/formats.h"
#include "lowering/target/hooks.h"

typedef struct qopt_pulled pulled;

static pulled pull(qopt_puller *p, MlirValue value, const qopt_position *at, int position);

void qopt_puller_free(qopt_puller *p) {
  arrfree(p->arguments);
  arrfree(p->homes);
  arrfree(p->known);
}

qopt_position qopt_position_in_tensor(qopt_puller *p, MlirValue value, const qopt_position *at) {
  qopt_position there = *at;
  there.is_local = false;
  if (!at->is_local || !qopt_present(p->first_row))
    return there;
  qopt_emitter *e = p->e;
  const qopt_schedule *s = p->schedule;
  MlirValue origin = emit_add(
      e, emit_index_mul(e, p->first_row, qopt_dim_exact_div(qopt_count_of(value), s->rows)),
      emit_index_mul(e, p->strip, qopt_width_of(&s->strips, value) / s->strips.count));
  if (qopt_present(at->each))
    there.each = emit_add(e, at->each, emit_splat(e, origin, at->lanes));
  else
    there.first = emit_add(e, at->first, origin);
  return there;
}

/// The position in the op's result from which to find that in one of its operands.
static qopt_position towards_operand(qopt_puller *p, MlirOperation op, int index,
                                     const qopt_position *at) {
  return qopt_stays_in_tile(p->schedule, op, index)
             ? *at
             : qopt_position_in_tensor(p, qopt_result(op), at);
}

/// Pulls an operand at a position of its own.
static pulled pull_operand(qopt_puller *p, MlirOperation op, int index, qopt_position at) {
  return pull(p, qopt_operand(op, index), &at, ++p->last_position);
}

/// Pulls an operand only if `condition` holds. No value outlives a branch, so it goes to `slot`.
static void pull_operand_if(qopt_puller *p, MlirValue condition, MlirOperation op, int index,
                            qopt_position at, MlirValue keep, MlirValue slot) {
  qopt_emitter *e = p->e;
  size_t known = arrlenu(p->known);
  qopt_scope branch = emit_if(e, condition);
  MlirValue vector = pull_operand(p, op, index, at).vector;
  if (qopt_present(keep))
    vector = emit_select(e, keep, vector, emit_load(e, type_of(vector), slot, QOPT_NO_VALUE));
  emit_store(e, vector, slot, QOPT_NO_VALUE);
  emit_end(e, branch);
  arrsetlen(p->known, known);
}

/// A stack variable for the op's result, which starts as zero.
static MlirValue result_slot(qopt_emitter *e, MlirOperation op, int lanes, MlirType *type) {
  MlirValue zero = emit_code(e, qopt_format_of(qopt_result(op)), 0, lanes);
  MlirValue slot = emit_stack_slot(e, *type = type_of(zero), 1);
  emit_store(e, zero, slot, QOPT_NO_VALUE);
  return slot;
}

static MlirValue and_mask(qopt_emitter *e, MlirValue condition, MlirValue mask) {
  return qopt_present(mask) ? emit_binary(e, "arith.andi", condition, mask) : condition;
}

static MlirValue dim_like(qopt_emitter *e, MlirValue like, qopt_dim dim) {
  return emit_index_mul(e, int_like(e, like, 1), dim);
}

static qopt_dim run_length(MlirOperation concat, MlirValue value) {
  qopt_shape shape = qopt_shape_of(value);
  return qopt_shape_span(shape, qopt_axis_of(concat), shape.rank);
}

static MlirValue pull_concat(qopt_puller *p, MlirOperation op, const qopt_position *result) {
  qopt_emitter *e = p->e;
  qopt_position from = towards_operand(p, op, 0, result), *at = &from;
  bool in_one_part = true;
  for (int k = 0; k < qopt_num_operands(op); k++)
    in_one_part &= qopt_stays_within(at, run_length(op, qopt_operand(op, k)));
  MlirValue index = in_one_part ? at->first : emit_each_index(e, at);
  MlirValue outer = emit_index_div(e, index, run_length(op, qopt_result(op)));
  MlirValue rest = emit_index_mod(e, index, run_length(op, qopt_result(op)));

  MlirType type;
  MlirValue slot = result_slot(e, op, at->lanes, &type);
  for (int k = 0; k < qopt_num_operands(op); k++) {
    qopt_dim length = run_length(op, qopt_operand(op, k));
    MlirValue is_here = emit_compare(e, QOPT_CMPI_UNSIGNED_LT, rest, dim_like(e, rest, length));
    MlirValue there = emit_add(e, emit_index_mul(e, outer, length), rest);
    qopt_position part = *at;
    if (in_one_part) {
      part.first = there;
      if (!qopt_dim_divides(part.line, length))
        part.line = at->lanes;
      pull_operand_if(p, is_here, op, k, part, QOPT_NO_VALUE, slot);
    } else {
      part.each = there;
      part.mask = and_mask(e, is_here, at->mask);
      pull_operand_if(p, emit_any(e, part.mask), op, k, part, part.mask, slot);
    }
    rest = emit_sub(e, rest, dim_like(e, rest, length));
  }
  return emit_load(e, type, slot, QOPT_NO_VALUE);
}

static void record_bad_index(qopt_puller *p, MlirValue bad, qopt_dim limit) {
  qopt_emitter *e = p->e;
  MlirValue words[QOPT_FAULT_WORDS] = {[QOPT_FAULT_IS_SET] = emit_i64(e, 1),
                                       [QOPT_FAULT_VALUE] =
                                           qopt_build(&e->b, "llvm.intr.vector.reduce.umax",
                                                      QOPT_OPERANDS(bad), QOPT_RESULT(e->i64)),
                                       [QOPT_FAULT_LIMIT] = emit_dim(e, limit)};
  for (int i = 0; i < QOPT_FAULT_WORDS; i++)
    emit_store(e, words[i], emit_address(e, p->fault, e->i64, emit_i64(e, i)), QOPT_NO_VALUE);
}

/// Reports an index that is out of range. Returns whether there is none.
static MlirValue check_indices(qopt_puller *p, MlirOperation op, MlirValue indices, qopt_dim limit,
                               MlirValue mask) {
  qopt_emitter *e = p->e;
  MlirValue is_bad = and_mask(
      e, emit_compare(e, QOPT_CMPI_UNSIGNED_GE, indices, dim_like(e, indices, limit)), mask);
  MlirValue any_bad = emit_any(e, is_bad);
  qopt_scope report = emit_if(e, any_bad);
  if (e->target->hooks->stop_kernel)
    e->target->hooks->stop_kernel(
        e,
        emit_string(e, qopt_labelf("an index is not in [0, %s)", qopt_print_dim(limit).text).text),
        emit_string(e, qopt_print_location(mlirOperationGetLocation(op)).text));
  else
    record_bad_index(p, emit_select(e, is_bad, indices, int_like(e, indices, 0)), limit);
  emit_end(e, report);
  return emit_with(e, "arith.xori", any_bad, 1);
}

static MlirValue pull_gather(qopt_puller *p, MlirOperation op, const qopt_position *at,
                             int position) {
  qopt_emitter *e = p->e;
  qopt_layout source = qopt_dense_layout(qopt_operand(op, 0));
  int axis = qopt_axis_of(op);
  pulled picked = pull(p, qopt_operand(op, 1), at, position);
  MlirValue indices = emit_resize(e, picked.vector, e->i64, true);
  MlirValue in_range = check_indices(p, op, indices, source.shape.dims[axis], at->mask);

  qopt_index_map map = qopt_gather_map(op);
  qopt_position from = towards_operand(p, op, 0, at), there = emit_mapped(e, &from, &map);
  if (picked.is_uniform && !qopt_present(there.each)) {
    there.first =
        emit_add(e, there.first, emit_index_mul(e, emit_lane(e, indices, 0), source.strides[axis]));
    there.line = qopt_dim_divides(there.line, source.strides[axis]) ? there.line : 0;
    there.is_even &= qopt_dim_divides(2, source.strides[axis]);
  } else {
    there.each =
        emit_add(e, emit_each_index(e, &there), emit_index_mul(e, indices, source.strides[axis]));
  }
  MlirType type;
  MlirValue slot = result_slot(e, op, at->lanes, &type);
  pull_operand_if(p, in_range, op, 0, there, QOPT_NO_VALUE, slot);
  return emit_load(e, type, slot, QOPT_NO_VALUE);
}

static MlirValue emit_splat_op(qopt_emitter *e, MlirOperation op, int lanes) {
  MlirAttribute value = qopt_attr(op, "value");
  if (qopt_is_number_attr(value))
    return emit_code(e, qopt_format_of(qopt_result(op)), qopt_splat_code(op), lanes);
  return emit_splat(e, emit_dim(e, qopt_as_dim(value)), lanes);
}

static pulled compute(qopt_puller *p, MlirOperation op, const qopt_position *at, int position) {
  qopt_emitter *e = p->e;
  qopt_op_kind kind = qopt_kind(op);
  if (kind == QOPT_OP_SPLAT || kind == QOPT_OP_REDUCE) {
    if (kind == QOPT_OP_SPLAT)
      return (pulled){.vector = emit_splat_op(e, op, at->lanes), .is_uniform = true};
    p->failed = p->failed || !qopt_op_error(op, "is read outside the row that computes it");
    return (pulled){.vector = emit_code(e, qopt_format_of(qopt_result(op)), 0, at->lanes)};
  }
  if (kind == QOPT_OP_RESHAPE)
    return pull(p, qopt_operand(op, 0), at, position);
  if (kind == QOPT_OP_CONCAT)
    return (pulled){.vector = pull_concat(p, op, at)};
  if (kind == QOPT_OP_GATHER)
    return (pulled){.vector = pull_gather(p, op, at, position)};
  if (qopt_class(op) == QOPT_CLASS_ELEMENTWISE) {
    MlirValue operands[3] = {0};
    bool is_uniform = true;
    for (int k = 0; k < qopt_num_operands(op); k++) {
      pulled operand = pull(p, qopt_operand(op, k), at, position);
      operands[k] = operand.vector;
      is_uniform &= operand.is_uniform;
    }
    return (pulled){.vector = emit_elementwise(e, op, operands), .is_uniform = is_uniform};
  }
  qopt_index_map map = qopt_view_map(op);
  qopt_position from = kind == QOPT_OP_IOTA ? qopt_position_in_tensor(p, qopt_result(op), at)
                                            : towards_operand(p, op, 0, at);
  qopt_position there = emit_mapped(e, &from, &map);
  if (kind == QOPT_OP_IOTA)
    return (pulled){.vector = emit_each_index(e, &there), .is_uniform = qopt_is_uniform(&there)};
  return pull_operand(p, op, 0, there);
}

qopt_format qopt_home_format(const qopt_home *home) {
  qopt_format format = qopt_format_of(home->value);
  if (home->result >= 0 || qopt_format_bits(format) > 4)
    return format;
  return format == QOPT_I4 ? QOPT_I8 : QOPT_U8;
}

static qopt_position place_in_home(qopt_puller *p, const qopt_home *home, const qopt_position *at) {
  qopt_position there = home->result >= 0 ? qopt_position_in_tensor(p, home->value, at) : *at;
  return home->is_strided ? emit_mapped(p->e, &there, &home->map) : there;
}

void qopt_store_home(qopt_puller *p, int index, MlirValue vector, const qopt_position *at) {
  const qopt_home *home = &p->schedule->homes[index];
  qopt_position there = place_in_home(p, home, at);
  emit_store_at(p->e, vector, p->homes[index].address, qopt_home_format(home), &there);
}

/// Reads the value from an argument or a filled home. Returns null if it has to be computed.
static MlirValue load(qopt_puller *p, MlirValue value, const qopt_position *at) {
  // Of two homes, the later one is the faster.
  for (ptrdiff_t i = arrlen(p->schedule->homes) - 1; at->is_local && i >= 0; i--) {
    const qopt_home *home = &p->schedule->homes[i];
    if (qopt_same(home->value, value) && p->homes[i].is_filled) {
      qopt_position there = place_in_home(p, home, at);
      return emit_load_at(p->e, p->homes[i].address, qopt_home_format(home), &there);
    }
  }
  if (!mlirValueIsABlockArgument(value))
    return QOPT_NO_VALUE;
  qopt_position there = qopt_position_in_tensor(p, value, at);
  return emit_load_at(p->e, p->arguments[mlirBlockArgumentGetArgNumber(value)],
                      qopt_format_of(value), &there);
}

static pulled pull(qopt_puller *p, MlirValue value, const qopt_position *at, int position) {
  for (ptrdiff_t i = arrlen(p->known) - 1; i >= 0; i--)
    if (qopt_same(p->known[i].value, value) && p->known[i].position == position)
      return p->known[i];
  pulled found = {.vector = load(p, value, at), .is_uniform = qopt_is_uniform(at)};
  if (!qopt_present(found.vector))
    found = compute(p, qopt_producer(value), at, position);
  found.value = value;
  found.position = position;
  arrput(p->known, found);
  return found;
}

MlirValue qopt_pull(qopt_puller *p, MlirValue value, const qopt_position *at) {
  return pull(p, value, at, 0).vector;
}
