// A qopt.conv and its epilogue, as one call of qopt_conv_run.
#include "dialect/kernel.h"
#include "dialect/library.h"
#include "lowering/cpu/launch.h"
#include "lowering/ops/support.h"
#include "passes/windows.h"

static void put_data(qopt_entry_writer *w, MlirValue *words, qopt_quantized q) {
  qopt_layout layout = qopt_image_layout(q.codes);
  words[QOPT_WORD(qopt_conv_data, codes)] = emit_tensor_address(w, q.codes);
  for (int axis = 0; axis < 4; axis++)
    words[QOPT_WORD(qopt_conv_data, strides) + axis] = emit_dim(&w->e, layout.strides[axis]);
  words[QOPT_WORD(qopt_conv_data, scales)] = emit_tensor_address(w, q.scale);
  words[QOPT_WORD(qopt_conv_data, zero_points)] = emit_tensor_address(w, q.zero_point);
}

static MlirValue decompose(qopt_builder *b, MlirOperation op) {
  return qopt_int_of(op, "groups", 1) > 1 ? qopt_expand_groups(b, op) : qopt_expand_conv(b, op);
}

/// Returns false after emitting an error.
static bool describe(MlirOperation op, qopt_conv *conv) {
  qopt_label problem;
  return qopt_describe_conv(op, qopt_quantized_of(op, QOPT_ROLE_FIRST),
                            qopt_quantized_of(op, QOPT_ROLE_SECOND), conv, &problem) ||
         qopt_op_error(op, "has no kernel: %s", problem.text);
}

static bool plan(qopt_launch *launch, MlirOperation op) {
  qopt_conv conv;
  if (!describe(op, &conv))
    return false;
  qopt_dim pixels = qopt_shape_span(qopt_image_layout(qopt_result(op)).shape, 0, 3);
  launch->kind = "conv";
  launch->tasks =
      qopt_has_static_shape(qopt_result(op)) ? qopt_conv_tasks(&conv, pixels) : QOPT_DIM_INVALID;
  qopt_conv_describe(&conv, launch->target->isa, launch->impl.text, sizeof launch->impl.text);
  qopt_name_product(launch, op, qopt_has_constant_weights(qopt_quantized_of(op, QOPT_ROLE_SECOND)));
  return true;
}

static int pack(qopt_weight_table *table, MlirOperation op, int operand) {
  qopt_quantized weight = qopt_quantized_of(op, QOPT_ROLE_SECOND);
  if (!qopt_is_weight_operand(op, operand) || !qopt_has_constant_weights(weight))
    return QOPT_NOT_PACKED;
  qopt_conv conv;
  return describe(op, &conv) ? qopt_place_filters(table, op, &conv, weight) : -1;
}

static void emit(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_quantized input = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  qopt_quantized weight = qopt_quantized_of(op, QOPT_ROLE_SECOND);
  qopt_conv conv;
  w->failed |= !describe(op, &conv);
  if (w->failed)
    return;
  qopt_shape from = qopt_image_layout(input.codes).shape;
  qopt_shape to = qopt_image_layout(qopt_result(op)).shape;

  MlirValue words[QOPT_WORDS(qopt_conv_call)] = {0};
  emit_fields(e, &words[QOPT_WORD(qopt_conv_call, conv)], &conv, sizeof conv);
  words[QOPT_WORD(qopt_conv_call, images)] = emit_dim(e, from.dims[0]);
  for (int i = 0; i < 2; i++) {
    words[QOPT_WORD(qopt_conv_call, lengths) + i] = emit_dim(e, from.dims[i + 1]);
    words[QOPT_WORD(qopt_conv_call, places) + i] = emit_dim(e, to.dims[i + 1]);
  }
  put_data(w, &words[QOPT_WORD(qopt_conv_call, a)], input);
  if (w->packed.kind == QOPT_MEMORY_PACKED)
    words[QOPT_WORD(qopt_conv_call, packed)] = emit_memory_address(w, w->packed);
  else
    put_data(w, &words[QOPT_WORD(qopt_conv_call, w)], weight);
  emit_segment(w, op, &words[QOPT_WORD(qopt_conv_call, result)]);
  emit_check(w, op,
             emit_runtime_call(e, "qopt_conv_run", e->i32,
                               QOPT_VALUES(emit_words(e, words, QOPT_WORDS(qopt_conv_call)))));

  MlirOperation epilogue = qopt_epilogue_call(qopt_result(op));
  if (qopt_present(epilogue))
    emit_fault_check(w, epilogue);
}

const qopt_runtime_op QOPT_CONV_HOOKS = {
    .plural = "products",
    .verify = qopt_verify_conv,
    .evaluate = qopt_evaluate_conv,
    .decompose = decompose,
    .plan = plan,
    .pack = pack,
    .emit = emit,
};
