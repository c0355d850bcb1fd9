// qopt.general_conv: a transposed or three-dimensional convolution, which oneDNN runs.
#include "dialect/convolution.h"
#include "lowering/ops/support.h"

#include <math.h>

static bool verify(MlirOperation op) {
  MlirValue x = qopt_operand(op, 0), weight = qopt_operand(op, 1);
  if (qopt_format_of(x) != QOPT_F32 || qopt_format_of(weight) != QOPT_F32 ||
      qopt_format_of(qopt_result(op)) != QOPT_F32)
    return qopt_op_error(op, "takes and gives f32");
  qopt_window window = qopt_window_of(op);
  const char *problem = qopt_general_conv_problem(qopt_shape_of(x), qopt_shape_of(weight), window,
                                                  qopt_int_of(op, "groups", 1));
  if (problem)
    return qopt_op_error(op, "is invalid: %s", problem);
  qopt_shape shape = qopt_window_shape(window, qopt_shape_of(x));
  shape.dims[shape.rank - 1] = qopt_shape_of(weight).dims[0];
  return qopt_expect_shape(op, "result", qopt_result(op), shape);
}

static qopt_status evaluate(const qopt_evaluation *e) {
  const qopt_array *x = &e->operands[0], *weight = &e->operands[1];
  qopt_window window = qopt_window_of(e->op);
  int64_t channels = qopt_last_dim(x->shape), depth = qopt_last_dim(weight->shape);
  int64_t filters = weight->shape.dims[0], taps = qopt_window_taps(window);
  for (int64_t at = 0; at < e->result->count; at++) {
    int64_t filter = at % filters, first = filter / (filters / (channels / depth)) * depth;
    double sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
      int64_t pixel = qopt_pixel_under(e, &window, at / filters, tap);
      for (int64_t i = 0; pixel >= 0 && i < depth; i++) {
        double term = qopt_array_get(x, pixel * channels + first + i) *
                      qopt_array_get(weight, (filter * taps + tap) * depth + i);
        sum += term;
        e->magnitudes[at] += fabs(term);
      }
    }
    qopt_array_set(e->result, at, sum);
  }
  return QOPT_OK;
}

static bool plan(qopt_launch *launch, MlirOperation op) {
  qopt_window window = qopt_window_of(op);
  launch->kind = "conv";
  launch->impl =
      qopt_labelf("f32.%s-%dd.onednn", window.is_transposed ? "transposed" : "direct", window.rank);
  launch->tasks = QOPT_DIM_INVALID;
  return true;
}

static void emit(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_window window = qopt_window_of(op);
  qopt_shape from = qopt_shape_of(qopt_operand(op, 0)), to = qopt_shape_of(qopt_result(op));
  qopt_general_conv_call call = {window.is_transposed, window.rank, qopt_int_of(op, "groups", 1),
                                 qopt_last_dim(from), qopt_last_dim(to)};
  for (int i = 0; i < window.rank; i++) {
    call.sizes[i] = window.axes[i].size;
    call.strides[i] = window.axes[i].stride;
    call.dilations[i] = window.axes[i].dilation;
    call.before[i] = window.axes[i].before;
    call.after[i] = window.axes[i].after;
  }
  MlirValue words[QOPT_WORDS(qopt_general_conv_call)] = {0};
  emit_fields(e, words, &call, offsetof(qopt_general_conv_call, images));
  words[QOPT_WORD(qopt_general_conv_call, images)] = emit_dim(e, from.dims[0]);
  for (int i = 0; i < window.rank; i++) {
    words[QOPT_WORD(qopt_general_conv_call, lengths) + i] = emit_dim(e, from.dims[i + 1]);
    words[QOPT_WORD(qopt_general_conv_call, places) + i] = emit_dim(e, to.dims[i + 1]);
  }
  words[QOPT_WORD(qopt_general_conv_call, input)] = emit_tensor_address(w, qopt_operand(op, 0));
  words[QOPT_WORD(qopt_general_conv_call, weights)] = emit_tensor_address(w, qopt_operand(op, 1));
  words[QOPT_WORD(qopt_general_conv_call, result)] = emit_tensor_address(w, qopt_result(op));
  emit_check(
      w, op,
      emit_runtime_call(e, "qopt_general_conv_run", e->i32,
                        QOPT_VALUES(emit_words(e, words, QOPT_WORDS(qopt_general_conv_call)))));
}

const qopt_runtime_op QOPT_GENERAL_CONV_HOOKS = {
    .plural = "products",
    .verify = verify,
    .evaluate = evaluate,
    .decompose = qopt_expand_general_conv,
    .plan = plan,
    .emit = emit,
};
