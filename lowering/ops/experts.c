// A qopt.experts and its epilogue, as one call of qopt_experts_run.
#include "dialect/experts.h"
#include "dialect/formulas.h"
#include "dialect/kernel.h"
#include "dialect/library.h"
#include "lowering/cpu/launch.h"
#include "lowering/ops/support.h"
#include "runtime/kernels/experts/experts.h"

#include <float.h>
#include <math.h>

enum { RUN = QOPT_INTERLEAVED_COLUMNS };

static bool verify(MlirOperation op) {
  qopt_experts_operands o = qopt_experts_operands_of(op);
  qopt_shape input = qopt_shape_of(o.input.codes), weight = qopt_shape_of(o.weight.codes),
             choices = qopt_shape_of(o.choices);
  if (input.rank != 2 || weight.rank != 3 || choices.rank != 2)
    return qopt_op_error(op, "needs a 2-D input, 3-D weights and 2-D choices");
  if (qopt_format_of(o.choices) != QOPT_I64 || qopt_format_of(qopt_result(op)) != QOPT_F32)
    return qopt_op_error(op, "takes its choices in i64, and gives f32");
  if (o.interleaves && !qopt_dim_divides(2 * QOPT_MATMUL_TILE_COLUMNS, weight.dims[1]))
    return qopt_op_error(op, "can interleave only halves that are a multiple of %d wide",
                         QOPT_MATMUL_TILE_COLUMNS);
  return qopt_expect_shape(op, "input", o.input.codes,
                           (qopt_shape){2, {choices.dims[0], weight.dims[2]}}) &&
         qopt_expect_shape(op, "result", qopt_result(op),
                           (qopt_shape){2, {qopt_shape_count(choices), weight.dims[1]}}) &&
         qopt_verify_factors(op);
}

static qopt_status evaluate(const qopt_evaluation *e) {
  qopt_experts_operands o = qopt_experts_operands_of(e->op);
  qopt_scaled_array a = qopt_scaled_operand(e, o.input), w = qopt_scaled_operand(e, o.weight);
  const qopt_array *choices = qopt_array_of(e, o.choices);
  int64_t experts = w.codes->shape.dims[0], n = w.codes->shape.dims[1], k = w.codes->shape.dims[2];
  for (int64_t at = 0; at < e->result->count; at++) {
    int64_t row = at / n / choices->shape.dims[1], expert = qopt_array_get_int(choices, at / n);
    if (expert < 0 || expert >= experts)
      return qopt_fail_range("expert", expert, experts);
    int64_t column = at % n, run = column / RUN;
    if (o.interleaves)
      column = run % 2 * n / 2 + run / 2 * RUN + column % RUN;
    double sum = 0;
    for (int64_t i = 0; i < k; i++) {
      double x = qopt_scaled_get(&a, row * k + i),
             y = qopt_scaled_get(&w, (expert * n + column) * k + i);
      sum += x * y;
      // A scaled operand that f32 cannot hold overflows even if its factor is zero.
      e->magnitudes[at] += fabs(x) > FLT_MAX || fabs(y) > FLT_MAX ? INFINITY : fabs(x * y);
    }
    qopt_array_set(e->result, at, sum);
  }
  return QOPT_OK;
}

/// A batched matmul, with a copy of an expert for each choice.
static MlirValue decompose(qopt_builder *b, MlirOperation op) {
  qopt_experts_operands o = qopt_experts_operands_of(op);
  qopt_shape choices = qopt_shape_of(o.choices), result = qopt_shape_of(qopt_result(op));
  qopt_dim k = qopt_last_dim(qopt_shape_of(o.input.codes));
  MlirValue x = qopt_broadcast_blocks(b, export_values(b, o.input),
                                      (qopt_shape){3, {choices.dims[0], choices.dims[1], k}},
                                      qopt_block_along(3, 1, QOPT_WHOLE_AXIS, 1));
  x = qopt_reshape(b, x, (qopt_shape){3, {result.dims[0], k, 1}});
  MlirValue y = qopt_matmul_op(b, qopt_take(b, export_values(b, o.weight), 0, o.choices), x);
  if (o.interleaves) {
    qopt_shape runs = {4, {result.dims[0], 2, qopt_dim_exact_div(result.dims[1], 2 * RUN), RUN}};
    y = qopt_transpose(b, qopt_reshape(b, y, runs), qopt_swap_axes(4, 1, 2));
  }
  return qopt_reshape(b, y, result);
}

/// Returns false after emitting an error.
static bool describe(MlirOperation op, qopt_matmul *matmul) {
  qopt_experts_operands o = qopt_experts_operands_of(op);
  qopt_label problem;
  return qopt_describe_experts(o.input, o.weight, matmul, &problem) ||
         qopt_op_error(op, "has no kernel: %s", problem.text);
}

static bool is_packed_once(MlirOperation op) {
  return !qopt_has_attr(op, "unpacked") &&
         qopt_has_constant_weights(qopt_quantized_of(op, QOPT_ROLE_SECOND));
}

static bool plan(qopt_launch *launch, MlirOperation op) {
  qopt_matmul matmul;
  if (!describe(op, &matmul))
    return false;
  qopt_matmul typical = qopt_typical_matmul(&matmul);
  launch->kind = "matmul";
  launch->tasks = QOPT_DIM_INVALID;
  qopt_experts_describe(&typical, launch->target->isa, launch->impl.text, sizeof launch->impl.text);
  qopt_name_product(launch, op, is_packed_once(op));
  return true;
}

static int pack(qopt_weight_table *table, MlirOperation op, int operand) {
  bool is_choices = operand == qopt_num_operands(op) - 1;
  if (is_choices || !qopt_is_weight_operand(op, operand) || !is_packed_once(op))
    return QOPT_NOT_PACKED;
  qopt_matmul matmul;
  return describe(op, &matmul)
             ? qopt_place_packed(table, op, &matmul, qopt_quantized_of(op, QOPT_ROLE_SECOND))
             : -1;
}

static void emit(qopt_entry_writer *w, MlirOperation op) {
  qopt_emitter *e = &w->e;
  qopt_experts_operands o = qopt_experts_operands_of(op);
  qopt_matmul matmul;
  w->failed |= !describe(op, &matmul);
  if (w->failed)
    return;
  qopt_batch_axis experts = qopt_experts_axis(o.weight);
  MlirValue words[QOPT_WORDS(qopt_experts_call)] = {0};
  emit_fields(e, &words[QOPT_WORD(qopt_experts_call, matmul)], &matmul, sizeof matmul);
  emit_fields(e, &words[QOPT_WORD(qopt_experts_call, experts)], &experts, sizeof experts);
  words[QOPT_WORD(qopt_experts_call, rows)] = emit_dim(e, qopt_shape_of(o.choices).dims[0]);
  words[QOPT_WORD(qopt_experts_call, choices_per_row)] =
      emit_dim(e, qopt_shape_of(o.choices).dims[1]);
  words[QOPT_WORD(qopt_experts_call, choices)] = emit_tensor_address(w, o.choices);
  words[QOPT_WORD(qopt_experts_call, interleaves)] = emit_i64(e, o.interleaves);
  emit_matmul_data(w, &words[QOPT_WORD(qopt_experts_call, a)], o.input, 0);
  if (w->packed.kind == QOPT_MEMORY_PACKED)
    words[QOPT_WORD(qopt_experts_call, packed)] = emit_memory_address(w, w->packed);
  else
    emit_matmul_data(w, &words[QOPT_WORD(qopt_experts_call, w)], o.weight, 1);
  emit_segment(w, op, &words[QOPT_WORD(qopt_experts_call, result)]);
  emit_check(w, op,
             emit_runtime_call(e, "qopt_experts_run", e->i32,
                               QOPT_VALUES(emit_words(e, words, QOPT_WORDS(qopt_experts_call)))));
  if (qopt_present(qopt_epilogue_call(qopt_result(op))))
    emit_fault_check(w, qopt_epilogue_call(qopt_result(op)));
}

const qopt_runtime_op QOPT_EXPERTS_HOOKS = {
    .plural = "products",
    .verify = verify,
    .evaluate = evaluate,
    .decompose = decompose,
    .plan = plan,
    .pack = pack,
    .emit = emit,
};
