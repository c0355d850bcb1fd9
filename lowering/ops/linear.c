// A qopt.linear, its segments and their epilogues, as one call of qopt_linear_run.
#include "runtime/kernels/matmul/linear.h"
#include "dialect/kernel.h"
#include "dialect/library.h"
#include "lowering/cpu/launch.h"
#include "lowering/ops/support.h"

#include <string.h>

void emit_matmul_data(qopt_entry_writer *w, MlirValue *words, qopt_quantized q, int batch_rank) {
  qopt_layout layout = qopt_layout_of(q.codes);
  int last = layout.shape.rank - 1;
  bool has_one_row = qopt_shape_span(layout.shape, batch_rank, last) == 1;
  qopt_dim row_stride =
      has_one_row ? layout.shape.dims[last] : qopt_layout_stride(&layout, batch_rank, last);
  words[QOPT_WORD(qopt_matmul_data, codes)] = emit_tensor_address(w, q.codes);
  words[QOPT_WORD(qopt_matmul_data, row_stride)] = emit_dim(&w->e, row_stride);
  words[QOPT_WORD(qopt_matmul_data, k_stride)] = emit_dim(&w->e, layout.strides[last]);
  words[QOPT_WORD(qopt_matmul_data, scales)] = emit_tensor_address(w, q.scale);
  words[QOPT_WORD(qopt_matmul_data, zero_points)] = emit_tensor_address(w, q.zero_point);
}

static qopt_dim scale_stride(qopt_quantized q, int axis) {
  if (!qopt_present(q.scale) || qopt_shape_of(q.scale).dims[axis] == 1)
    return 0;
  return qopt_dense_layout(q.scale).strides[axis];
}

static MlirValue emit_batch_axes(qopt_emitter *e, qopt_quantized input, qopt_quantized weight,
                                 int rank) {
  qopt_layout a = qopt_layout_of(input.codes), w = qopt_layout_of(weight.codes);
  MlirValue words[QOPT_MAX_RANK * QOPT_WORDS(qopt_batch_axis)], *next = words;
  for (int axis = 0; axis < rank; axis++, next += QOPT_WORDS(qopt_batch_axis)) {
    next[QOPT_WORD(qopt_batch_axis, length)] = emit_dim(e, a.shape.dims[axis]);
    next[QOPT_WORD(qopt_batch_axis, a_stride)] = emit_dim(e, a.strides[axis]);
    next[QOPT_WORD(qopt_batch_axis, a_scale_stride)] = emit_dim(e, scale_stride(input, axis));
    next[QOPT_WORD(qopt_batch_axis, w_stride)] = emit_dim(e, w.strides[axis]);
    next[QOPT_WORD(qopt_batch_axis, w_scale_stride)] = emit_dim(e, scale_stride(weight, axis));
  }
  return rank ? emit_words(e, words, (int)(next - words)) : QOPT_NO_VALUE;
}

/// The ops that deliver the linear's columns: its segments in order, or else itself.
static MlirOperation *list_parts(MlirOperation linear) {
  MlirOperation *parts = NULL;
  for (MlirOperation op = qopt_next_op(linear); qopt_is_segment(op); op = qopt_next_op(op))
    arrput(parts, op);
  if (!parts)
    arrput(parts, linear);
  return parts;
}

void emit_segment(qopt_entry_writer *w, MlirOperation part, MlirValue *words) {
  qopt_emitter *e = &w->e;
  MlirValue product = qopt_result(part);
  MlirOperation call = qopt_epilogue_call(product);
  words[QOPT_WORD(qopt_segment, start)] = emit_i64(e, qopt_int_of(part, "start", 0));
  words[QOPT_WORD(qopt_segment, width)] = emit_dim(e, qopt_last_dim(qopt_shape_of(product)));
  words[QOPT_WORD(qopt_segment, context)] =
      qopt_present(call) ? emit_kernel_context(w, call) : emit_tensor_address(w, product);
  words[QOPT_WORD(qopt_segment, epilogue)] =
      qopt_present(call) ? emit_address_of(e, qopt_code_of_call(w, call)->symbol.text)
                         : QOPT_NO_VALUE;
}

static MlirValue emit_segments(qopt_entry_writer *w, const MlirOperation *parts) {
  qopt_emitter *e = &w->e;
  MlirValue *words = NULL;
  for (ptrdiff_t i = 0; i < arrlen(parts); i++)
    emit_segment(w, parts[i], arraddnptr(words, QOPT_WORDS(qopt_segment)));
  MlirValue segments = emit_words(e, words, (int)arrlen(words));
  arrfree(words);
  return segments;
}

void qopt_name_product(qopt_launch *launch, MlirOperation op, bool is_packed) {
  qopt_label place = qopt_print_location(mlirOperationGetLocation(op));
  place.text[strcspn(place.text, " ")] = '\0';
  if (place.text[0])
    launch->name = place;
  if (!is_packed)
    launch->impl = qopt_labelf("%s, weights packed on each call", launch->impl.text);
}

bool qopt_is_weight_operand(MlirOperation op, int operand) {
  qopt_quantized input = qopt_quantized_of(op, QOPT_ROLE_FIRST);
  return operand > qopt_present(input.scale) + qopt_present(input.zero_point);
}

/// Returns false after emitting an error.
static bool describe(MlirOperation linear, qopt_matmul *matmul) {
  qopt_label problem;
  return qopt_describe_linear(qopt_quantized_of(linear, QOPT_ROLE_FIRST),
                              qopt_quantized_of(linear, QOPT_ROLE_SECOND),
                              qopt_format_of(qopt_result(linear)), matmul, &problem) ||
         qopt_op_error(linear, "has no kernel: %s", problem.text);
}

static bool is_packed_once(qopt_quantized weight) {
  return qopt_shape_of(weight.codes).rank == 2 && qopt_has_constant_weights(weight);
}

static bool plan(qopt_launch *launch, MlirOperation linear) {
  qopt_matmul matmul;
  if (!describe(linear, &matmul))
    return false;
  qopt_quantized weight = qopt_quantized_of(linear, QOPT_ROLE_SECOND);
  qopt_shape shape = qopt_shape_of(qopt_result(linear));
  int batch_rank = qopt_shape_of(weight.codes).rank - 2;
  qopt_dim m = qopt_shape_span(shape, batch_rank, shape.rank - 1);
  qopt_matmul typical = qopt_typical_matmul(&matmul);
  launch->kind = "matmul";
  launch->tasks = qopt_has_static_shape(qopt_result(linear)) && qopt_dim_is_static(matmul.k)
                      ? qopt_dim_mul(qopt_shape_span(shape, 0, batch_rank),
                                     qopt_matmul_tasks(&typical, launch->target->isa, m))
                      : QOPT_DIM_INVALID;
  qopt_matmul_describe(&typical, launch->target->isa, qopt_dim_is_static(m) ? m : -1,
                       launch->impl.text, sizeof launch->impl.text);
  qopt_name_product(launch, linear, is_packed_once(weight));
  return true;
}

static int pack(qopt_weight_table *table, MlirOperation linear, int operand) {
  qopt_quantized weight = qopt_quantized_of(linear, QOPT_ROLE_SECOND);
  if (!qopt_is_weight_operand(linear, operand) || !is_packed_once(weight))
    return QOPT_NOT_PACKED;
  qopt_matmul matmul;
  return describe(linear, &matmul) ? qopt_place_packed(table, linear, &matmul, weight) : -1;
}

static void emit(qopt_entry_writer *w, MlirOperation linear) {
  qopt_emitter *e = &w->e;
  qopt_quantized input = qopt_quantized_of(linear, QOPT_ROLE_FIRST);
  qopt_quantized weight = qopt_quantized_of(linear, QOPT_ROLE_SECOND);
  qopt_matmul matmul;
  w->failed |= !describe(linear, &matmul);
  if (w->failed)
    return;
  qopt_shape shape = qopt_shape_of(input.codes);
  int batch_rank = qopt_shape_of(weight.codes).rank - 2;
  qopt_dim m = qopt_shape_span(shape, batch_rank, shape.rank - 1);
  MlirOperation *parts = list_parts(linear);

  MlirValue words[QOPT_WORDS(qopt_linear_call)] = {0};
  emit_fields(e, &words[QOPT_WORD(qopt_linear_call, matmul)], &matmul, sizeof matmul);
  words[QOPT_WORD(qopt_linear_call, m)] = emit_dim(e, m);
  emit_matmul_data(w, &words[QOPT_WORD(qopt_linear_call, a)], input, batch_rank);
  if (w->packed.kind == QOPT_MEMORY_PACKED)
    words[QOPT_WORD(qopt_linear_call, packed)] = emit_memory_address(w, w->packed);
  else
    emit_matmul_data(w, &words[QOPT_WORD(qopt_linear_call, w)], weight, batch_rank);
  words[QOPT_WORD(qopt_linear_call, num_segments)] = emit_i64(e, arrlen(parts));
  words[QOPT_WORD(qopt_linear_call, segments)] = emit_segments(w, parts);
  words[QOPT_WORD(qopt_linear_call, batch_rank)] = emit_i64(e, batch_rank);
  words[QOPT_WORD(qopt_linear_call, batch)] = emit_batch_axes(e, input, weight, batch_rank);
  emit_check(w, linear,
             emit_runtime_call(e, "qopt_linear_run", e->i32,
                               QOPT_VALUES(emit_words(e, words, QOPT_WORDS(qopt_linear_call)))));

  for (ptrdiff_t i = 0; i < arrlen(parts); i++)
    if (qopt_present(qopt_epilogue_call(qopt_result(parts[i]))))
      emit_fault_check(w, qopt_epilogue_call(qopt_result(parts[i])));
  arrfree(parts);
}

const qopt_runtime_op QOPT_LINEAR_HOOKS = {
    .plural = "products",
    .verify = qopt_verify_linear,
    .evaluate = qopt_evaluate_product,
    .decompose = export_linear,
    .plan = plan,
    .pack = pack,
    .emit = emit,
};

/// qopt-form-linears turns every matmul into a linear, so none is launched.
const qopt_runtime_op QOPT_MATMUL_HOOKS = {
    .plural = "products",
    .verify = qopt_verify_matmul,
    .evaluate = qopt_evaluate_product,
};
