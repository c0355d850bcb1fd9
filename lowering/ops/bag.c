// A qopt.embedding_bag, as one call of qopt_bag_run.
#include "dialect/constant.h"
#include "dialect/library.h"
#include "lowering/emit/entry.h"
#include "runtime/memory.h"

/// On small pages, nearly every lookup in a large table misses the TLB.
static void speed_up_lookups(qopt_entry_writer *w, MlirValue table) {
  MlirOperation constant = qopt_produced_by(qopt_skip_reshapes(table), QOPT_OP_CONSTANT);
  const void *data = qopt_present(constant) ? qopt_constant_data(w->e.b.context, constant) : NULL;
  if (data)
    qopt_move_to_huge_pages(data, qopt_bytes_of(table));
}

void emit_embedding_bag(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_bag_operands operands = qopt_bag_operands_of(op);
  qopt_bag bag;
  qopt_label problem;
  if (!qopt_describe_bag(&operands, &bag, &problem)) {
    w->failed |= !qopt_op_error(op, "has no kernel: %s", problem.text);
    return;
  }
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
  qopt_label impl = qopt_labelf("%s, %s table", qopt_bag_describe(e->target->isa),
                                qopt_format_name((qopt_format)bag.format));
  json_array_append_new(qopt_report_launch(w, "embedding_bag", "gather", impl.text),
                        json_string(qopt_op_name(op)));
}
