// Attention, scatter and cumsum, each as one call of the runtime.
#include "dialect/attention.h"
#include "lowering/emit/entry.h"
#include "runtime/kernels/attention/attention.h"

static void report(qopt_entry_writer *w, MlirOperation op, const char *kind, const char *impl) {
  const char *name = qopt_op_name(op);
  json_array_append_new(qopt_report_launch(w, name + sizeof "qopt", kind, impl), json_string(name));
}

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

void emit_attention(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_attention_operands a = qopt_attention_operands_of(op);
  qopt_shape query = qopt_shape_of(a.query), value = qopt_shape_of(a.value.codes);
  qopt_attention_call call = {.batch = query.dims[0],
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
  report(w, op, "attention", qopt_attention_describe(&call, e->target->isa));
}

/// The result as [outer, length, inner] around the op's axis.
static qopt_shape around_axis(MlirOperation op) {
  qopt_shape shape = qopt_shape_of(qopt_result(op));
  int axis = qopt_axis_of(op);
  return (qopt_shape){3,
                      {qopt_shape_span(shape, 0, axis), shape.dims[axis],
                       qopt_shape_span(shape, axis + 1, shape.rank)}};
}

/// An empty tensor has no address, but a call needs some operand.
static MlirValue emit_address_or_null(qopt_entry_writer *w, MlirValue value) {
  MlirValue address = emit_tensor_address(w, value);
  return qopt_present(address) ? address
                               : qopt_build(&w->e.b, "llvm.mlir.zero", QOPT_RESULT(w->e.ptr));
}

void emit_scatter(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  MlirValue result = qopt_result(op), target = qopt_operand(op, 0), indices = qopt_operand(op, 1);
  qopt_shape shape = around_axis(op);
  qopt_dim slice_bytes =
      qopt_dim_mul(shape.dims[2], (qopt_dim)qopt_format_bytes(qopt_format_of(result), 1));
  emit_check(w, op,
             emit_runtime_call(
                 e, "qopt_scatter_run", e->i32,
                 QOPT_VALUES(emit_tensor_address(w, result), emit_tensor_address(w, target),
                             emit_address_or_null(w, indices),
                             emit_address_or_null(w, qopt_operand(op, 2)),
                             emit_dim(e, shape.dims[0]), emit_dim(e, shape.dims[1]),
                             emit_dim(e, qopt_count_of(indices)), emit_dim(e, slice_bytes))));
  report(w, op, "copy",
         qopt_share_buffer(&w->plan, result, target) ? "scatter, in place"
                                                     : "scatter, into a copy");
}

void emit_cumsum(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_shape shape = around_axis(op);
  emit_runtime_call(e, "qopt_cumsum_run", (MlirType){NULL},
                    QOPT_VALUES(emit_tensor_address(w, qopt_result(op)),
                                emit_tensor_address(w, qopt_operand(op, 0)),
                                emit_i64(e, qopt_format_of(qopt_result(op))),
                                emit_dim(e, shape.dims[0]), emit_dim(e, shape.dims[1]),
                                emit_dim(e, shape.dims[2])));
  report(w, op, "fused", "cumsum.portable");
}
