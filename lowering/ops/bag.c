// A qopt.embedding_bag, as one call of qopt_bag_run.
#include "dialect/constant.h"
#include "dialect/library.h"
#include "lowering/ops/support.h"
#include "runtime/memory.h"

/// On small pages, nearly every lookup in a large table misses the TLB.
static void speed_up_lookups(qopt_entry_writer *w, MlirValue table) {
  MlirOperation constant = qopt_produced_by(qopt_skip_reshapes(table), QOPT_OP_CONSTANT);
  const void *data = qopt_present(constant) ? qopt_constant_data(w->e.b.context, constant) : NULL;
  if (data)
    qopt_move_to_huge_pages(data, qopt_bytes_of(table));
}

/// Returns false after emitting an error.
static bool describe(MlirOperation op, qopt_bag *bag) {
  qopt_bag_operands operands = qopt_bag_operands_of(op);
  qopt_label problem;
  return qopt_describe_bag(&operands, bag, &problem) ||
         qopt_op_error(op, "has no kernel: %s", problem.text);
}

static bool plan(qopt_launch *launch, MlirOperation op) {
  qopt_bag bag;
  if (!describe(op, &bag))
    return false;
  launch->kind = "gather";
  launch->impl = qopt_labelf("%s, %s table", qopt_bag_describe(launch->target->isa),
                             qopt_format_name((qopt_format)bag.format));
  launch->tasks = qopt_shape_of(qopt_result(op)).dims[0];
  return true;
}

static void emit(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_bag_operands operands = qopt_bag_operands_of(op);
  qopt_bag bag;
  w->failed |= !describe(op, &bag);
  if (w->failed)
    return;
  speed_up_lookups(w, operands.table.codes);
  MlirValue fields[QOPT_WORDS(qopt_bag)];
  emit_fields(e, fields, &bag, sizeof bag);
  MlirValue data[QOPT_WORDS(qopt_bag_data)] = {
      [QOPT_WORD(qopt_bag_data, table)] = emit_tensor_address(w, operands.table.codes),
      [QOPT_WORD(qopt_bag_data, rows)] = emit_dim(e, qopt_shape_of(operands.table.codes).dims[0]),
      [QOPT_WORD(qopt_bag_data, scales)] = emit_tensor_address(w, operands.table.scale),
      [QOPT_WORD(qopt_bag_data, zero_points)] = emit_tensor_address(w, operands.table.zero_point),
      [QOPT_WORD(qopt_bag_data, indices)] = emit_tensor_address(w, operands.indices),
      [QOPT_WORD(qopt_bag_data, num_indices)] = emit_dim(e, qopt_count_of(operands.indices)),
      [QOPT_WORD(qopt_bag_data, offsets)] = emit_tensor_address(w, operands.offsets),
      [QOPT_WORD(qopt_bag_data, num_bags)] = emit_dim(e, qopt_shape_of(qopt_result(op)).dims[0]),
      [QOPT_WORD(qopt_bag_data, sample_weights)] = emit_tensor_address(w, operands.weights)};
  emit_check(w, op,
             emit_runtime_call(e, "qopt_bag_run", e->i32,
                               QOPT_VALUES(emit_words(e, fields, QOPT_WORDS(qopt_bag)),
                                           emit_words(e, data, QOPT_WORDS(qopt_bag_data)),
                                           emit_tensor_address(w, qopt_result(op)))));
}

const qopt_runtime_op QOPT_EMBEDDING_BAG_HOOKS = {
    .plural = "embedding bags",
    .verify = qopt_verify_embedding_bag,
    .evaluate = qopt_evaluate_embedding_bag,
    .decompose = export_embedding_bag,
    .plan = plan,
    .emit = emit,
};
