// What the compiler knows of the machine that it compiles for.
//
// Fusion, scheduling and emission ask a target for these facts, and never for an instruction set
// by name. lowering/target/ defines the targets.
#pragma once

#include "runtime/exec/cpu.h"

typedef struct qopt_target {
  const char *name; ///< As in the report, such as "avx2" or "sm_90".
  qopt_isa isa;     ///< The level that the CPU's side of a module needs.
  int gpu;          ///< A GPU's architecture, such as 90. It is 0 for a CPU.
  /// A GPU's kernels are launched by code for this CPU. It is NULL for a CPU, which alone can run
  /// the runtime's kernels.
  const struct qopt_target *host;

  // ---- For LLVM ----
  qopt_cpu_architecture architecture; ///< Of a CPU.
  const char *triple, *cpu, *features;
  const char *weights_section; ///< Where a CPU's object file keeps the weights.

  // ---- For fusion ----
  int64_t product_columns; ///< The width of the tiles in which a product reaches its epilogue.
  int64_t row_scratch;     ///< The most elements that a row may keep between its sweeps.
  int64_t longest_row;     ///< The most elements that one row should have.
  double enough_rows;      ///< A kernel with this many rows may have longer ones.
  bool bounds_reductions;  ///< Any reduction over more than `longest_row` is made in two steps.
  bool merges_readers;     ///< Caches are small, so kernels that read one tensor become one.
  bool writes_swizzles;    ///< A kernel writes block scales straight to their swizzled places.

  // ---- For scheduling, in elements ----
  int64_t tile_elements;     ///< A tile's longest value should have about this many.
  int64_t reduction_scratch; ///< The most that a row's reductions and scales may have together.
  int64_t spill_scratch;     ///< Past this many in a row, a value is computed again, not stored.
  /// A tile is the work of a block of threads, whose size each launch chooses. It may be one strip
  /// of a row's columns.
  bool has_thread_blocks;

  // ---- For emission ----
  int register_lanes;      ///< The 32-bit lanes in one register.
  int sweep_lanes;         ///< The most elements that one step of a sweep takes.
  bool has_fma;            ///< It multiplies and adds with one rounding.
  bool has_f16_casts;      ///< It converts between f16 and f32.
  bool has_rounding;       ///< It rounds floats to whole numbers.
  bool has_mask_registers; ///< It has narrowing stores under a mask.
  bool has_word_permutes;  ///< It picks any 16-bit lanes from two registers at once.
  bool has_nan_maximum;    ///< Its float maximum passes NaN on at no cost.
  bool replaces_nans;      ///< Its float instructions lose a NaN's payload.
  bool aligns_elements;    ///< An element's address must be a multiple of its size.

  const struct qopt_target_hooks *hooks; ///< See lowering/target/hooks.h.
} qopt_target;

/// The target that runs a module's entries, which launch its kernels.
static inline const qopt_target *qopt_host_of(const qopt_target *target) {
  return target->host ? target->host : target;
}
