// One test case: a function, the sizes and inputs to call it with, and the machine to run it on.
#pragma once

#include "dialect/reference.h"
#include "runtime/exec/cpu.h"

#include <stdio.h>

typedef struct graph {
  qopt_context *context; ///< Owns the inputs' elements, which copies of a graph share.
  MlirOperation module;
  void **inputs; ///< stb_ds array, one for each argument.
  qopt_sizes sizes;
  int64_t size_values[QOPT_MAX_SIZES];
  qopt_isa cpu;    ///< What to generate code for.
  const char *gpu; ///< If set, the code is for this GPU instead.
  int threads;
} graph;

/// The portable level and those of this architecture, from the lowest.
static const qopt_isa own_levels[] = {
    QOPT_ISA_PORTABLE,
#if defined(__aarch64__)
    QOPT_ISA_NEON,
    QOPT_ISA_NEON_DOTPROD,
    QOPT_ISA_NEON_I8MM,
#else
    QOPT_ISA_AVX2,        QOPT_ISA_AVX2_VNNI,   QOPT_ISA_AVX512,
    QOPT_ISA_AVX512_VNNI, QOPT_ISA_AVX512_BF16,
#endif
};

/// The same seed gives the same graph, for one build of the generator. For a `gpu`, the graph has
/// only ops that one can run.
graph graph_generate(uint64_t seed, const char *gpu);
graph graph_copy(const graph *g);
void graph_free(graph *g);

MlirOperation graph_function(const graph *g);
MlirValue graph_argument(const graph *g, int index);
/// At the graph's sizes.
int64_t graph_length(const graph *g, qopt_dim dim);
qopt_evaluator graph_evaluator(const graph *g);
/// The value's shape at the graph's sizes, over `data`.
qopt_array graph_array(const graph *g, MlirValue value, void *data);
/// Zeroed room for the value's elements, which the context owns.
qopt_array graph_allocate(const graph *g, MlirValue value);

/// MLIR text, as an stb_ds array that ends in NUL.
char *graph_print(const graph *g);
/// A lit test that runs `qopt-run --check` on the graph's own inputs and machine.
void graph_write_test(const graph *g, FILE *file);
