#include "runtime/kernels/matmul/amx.h"

#include "runtime/kernels/matmul/amx_trial.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

_Static_assert(QOPT_ONEDNN_COLUMNS - QOPT_STRIP == 0, "oneDNN multiplies whole strips");

/// The bridge that multiplies bf16, and the one that multiplies bytes. Either may be NULL.
static const qopt_onednn_bridge *bridges[2];

static bool cpu_has_amx(void) {
  return qopt_cpu_features_include(qopt_this_cpu(),
                                   (qopt_cpu_features){QOPT_CPU_X86_64, QOPT_X86_AMX});
}

/// Says on standard error why a CPU with AMX is not using it, since nothing fails.
static bool passes_trial(const qopt_onednn_bridge *bridge, bool is_integer, bool is_forced) {
  const char *objection = qopt_amx_objection(qopt_amx_try(bridge, is_integer), is_forced);
  if (objection)
    fprintf(stderr, "qopt: not using oneDNN for %s products, because %s\n",
            is_integer ? "integer" : "float", objection);
  return !objection;
}

static void find_bridges(void) {
  const char *setting = getenv("QOPT_ONEDNN");
  bool always = setting && strcmp(setting, "always") == 0;
  bool never = setting && strcmp(setting, "never") == 0;
  qopt_isa here; // The compiler may be asking about another CPU's kernels.
  const qopt_onednn_bridge *bridge;
  if (never || !(always || cpu_has_amx()) || qopt_isa_current(&here) != QOPT_OK ||
      here != QOPT_ISA_AVX512_BF16 || qopt_onednn_load(&bridge) != QOPT_OK)
    return;
  for (int is_integer = 0; is_integer < 2; is_integer++)
    if (bridge->has_tiles(is_integer) && passes_trial(bridge, is_integer, always))
      bridges[is_integer] = bridge;
}

const qopt_onednn_bridge *qopt_amx_bridge_for(const qopt_plan *plan, qopt_isa isa) {
  const qopt_onednn_bridge *tried;
  if (qopt_amx_is_on_trial(&tried))
    return tried;
  int dot = plan->kernel->dot;
  // oneDNN sums whole chunks, so nothing may change within one.
  bool fits = dot == QOPT_DOT_I8 ? plan->has_integer_totals && plan->segments == 1
                                 : dot == QOPT_DOT_BF16 && plan->a_scaling != QOPT_SCALE_SEGMENTS &&
                                       plan->w_scaling != QOPT_SCALE_SEGMENTS;
  if (isa != QOPT_ISA_AVX512_BF16 || !fits ||
      plan->w.k % (QOPT_ONEDNN_STEPS * qopt_step_elements(dot)) != 0)
    return NULL;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_bridges);
  return bridges[dot == QOPT_DOT_I8];
}

qopt_status qopt_amx_multiply(const qopt_plan *plan, qopt_stage *stage, const qopt_rows *rows,
                              void *totals) {
  bool is_integer = plan->kernel->dot == QOPT_DOT_I8;
  if (is_integer)
    plan->kernel->swap_signs(stage, rows, totals);
  return plan->onednn->multiply_tile(&(qopt_onednn_tile){.is_integer = is_integer,
                                                         .rows = rows->count,
                                                         .steps = stage->step_count,
                                                         .a_row_bytes = QOPT_CHUNK_ROW_BYTES,
                                                         .a = rows->steps,
                                                         .w = stage->steps,
                                                         .totals = totals});
}
