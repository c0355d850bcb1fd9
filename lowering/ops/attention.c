// qopt.attention, as one call of qopt_attention_run.
#include "dialect/attention.h"
#include "lowering/ops/support.h"
#include "runtime/kernels/attention/attention.h"

static void put_operand(qopt_entry_writer *w, MlirValue *words, qopt_attention_input input) {
  if (!qopt_present(input.codes))
    return;
  qopt_layout layout = qopt_layout_of(input.codes);
  qopt_attention_operand operand = {NULL, qopt_format_of(input.codes), layout.strides[0],
                                    layout.strides[1], layout.strides[2]};
  emit_fields(&w->e, words, &operand, sizeof operand);
  words[QOPT_WORD(qopt_attention_operand, data)] = emit_tensor_address(w, input.codes);
  words[QOPT_WORD(qopt_attention_operand, scale)] = emit_tensor_address(w, input.scale);
  words[QOPT_WORD(qopt_attention_operand, zero_point)] = emit_tensor_address(w, input.zero_point);
}

/// The call without its addresses, strides and scale. A dynamic length is left as its qopt_dim.
static qopt_attention_call describe(qopt_attention_operands a) {
  qopt_shape query = qopt_shape_of(a.query), value = qopt_shape_of(a.value.codes);
  return (qopt_attention_call){.batch = query.dims[0],
                               .heads = query.dims[1],
                               .key_heads = value.dims[1],
                               .queries = query.dims[2],
                               .keys = value.dims[2],
                               .depth = query.dims[3],
                               .value_depth = value.dims[3],
                               .query.format = qopt_format_of(a.query),
                               .key.format = qopt_format_of(a.key.codes),
                               .value.format = qopt_format_of(a.value.codes),
                               .is_causal = a.is_causal,
                               .nan_if_hidden = a.nan_if_hidden};
}

static bool plan(qopt_launch *launch, MlirOperation op) {
  qopt_attention_operands a = qopt_attention_operands_of(op);
  qopt_attention_call call = describe(a);
  launch->kind = "attention";
  launch->impl = qopt_labelf("%s", qopt_attention_describe(&call, launch->target->isa));
  bool is_static = qopt_has_static_shape(a.query) && qopt_has_static_shape(a.value.codes);
  launch->tasks = is_static ? qopt_attention_tasks(&call, launch->target->isa) : QOPT_DIM_INVALID;
  return true;
}

static void emit(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_attention_operands a = qopt_attention_operands_of(op);
  qopt_attention_call call = describe(a);
  MlirValue words[QOPT_WORDS(qopt_attention_call)];
  emit_fields(e, words, &call, sizeof call);
  words[QOPT_WORD(qopt_attention_call, scale)] =
      emit_i64(e, (int64_t)qopt_format_encode(QOPT_F64, a.scale, false));
  put_operand(w, &words[QOPT_WORD(qopt_attention_call, query)], (qopt_attention_input){a.query});
  put_operand(w, &words[QOPT_WORD(qopt_attention_call, key)], a.key);
  put_operand(w, &words[QOPT_WORD(qopt_attention_call, value)], a.value);
  put_operand(w, &words[QOPT_WORD(qopt_attention_call, mask)], (qopt_attention_input){a.mask});
  emit_check(w, op,
             emit_runtime_call(e, "qopt_attention_run", e->i32,
                               QOPT_VALUES(emit_words(e, words, QOPT_WORDS(qopt_attention_call)),
                                           emit_tensor_address(w, qopt_result(op)))));
}

const qopt_runtime_op QOPT_ATTENTION_HOOKS = {
    .plural = "attention",
    .verify = qopt_verify_attention,
    .evaluate = qopt_evaluate_attention,
    .decompose = export_attention,
    .plan = plan,
    .emit = emit,
};
