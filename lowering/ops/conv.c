// A qopt.conv and its epilogue, as one call of qopt_conv_run.
#include "dialect/kernel.h"
#include "dialect/library.h"
#include "lowering/emit/entry.h"

static void put_data(qopt_entry_writer *w, MlirValue *words, qopt_quantized q) {
  qopt_layout layout = qopt_image_layout(q.codes);
  words[QOPT_WORD(qopt_conv_data, codes)] = emit_tensor_address(w, q.codes);
  for (int axis = 0; axis < 4; axis++)
    words[QOPT_WORD(qopt_conv_data, strides) + axis] = emit_dim(&w->e, layout.strides[axis]);
  words[QOPT_WORD(qopt_conv_data, scales)] = emit_tensor_address(w, q.scale);
  words[QOPT_WORD(qopt_conv_data, zero_points)] = emit_tensor_address(w, q.zero_point);
}

void emit_conv(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_quantized input = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  qopt_quantized weight = qopt_quantized_of(op, QOPT_ROLE_SECOND);
  qopt_conv conv;
  qopt_label problem, impl;
  if (!qopt_describe_conv(op, input, weight, &conv, &problem)) {
    w->failed |= !qopt_op_error(op, "has no kernel: %s", problem.text);
    return;
  }
  qopt_shape from = qopt_image_layout(input.codes).shape;
  qopt_shape to = qopt_image_layout(qopt_result(op)).shape;
  bool is_packed = qopt_has_constant_weights(weight);

  MlirValue words[QOPT_WORDS(qopt_conv_call)] = {0};
  emit_fields(e, &words[QOPT_WORD(qopt_conv_call, conv)], &conv, sizeof conv);
  words[QOPT_WORD(qopt_conv_call, images)] = emit_dim(e, from.dims[0]);
  for (int i = 0; i < 2; i++) {
    words[QOPT_WORD(qopt_conv_call, lengths) + i] = emit_dim(e, from.dims[i + 1]);
    words[QOPT_WORD(qopt_conv_call, places) + i] = emit_dim(e, to.dims[i + 1]);
  }
  put_data(w, &words[QOPT_WORD(qopt_conv_call, a)], input);
  if (is_packed)
    words[QOPT_WORD(qopt_conv_call, packed)] =
        emit_weight_address(w, qopt_place_filters(&w->module->weights, op, &conv, weight));
  else
    put_data(w, &words[QOPT_WORD(qopt_conv_call, w)], weight);
  emit_segment(w, op, &words[QOPT_WORD(qopt_conv_call, result)]);
  emit_check(w, op,
             emit_runtime_call(e, "qopt_conv_run", e->i32,
                               QOPT_VALUES(emit_words(e, words, QOPT_WORDS(qopt_conv_call)))));

  MlirOperation epilogue = qopt_epilogue_call(qopt_result(op));
  qopt_conv_describe(&conv, e->target->isa, impl.text, sizeof impl.text);
  json_t *ops = qopt_report_product(w, op, "conv", impl.text, is_packed);
  if (qopt_present(epilogue)) {
    emit_fault_check(w, epilogue);
    qopt_report_kernel_ops(ops, epilogue);
  }
}
