// The targets that qopt compiles for. Each lives as long as the process.
#pragma once

#include "dialect/target.h"

/// The target for a level. The portable level is that of the architecture that qopt runs on.
const qopt_target *qopt_cpu_target(qopt_isa isa);
/// The target for a value of the option `cpu`.
QOPT_MUST_USE qopt_status qopt_cpu_target_named(const char *name, const qopt_target **target);

/// Each takes the portable level, or one of its own architecture.
const qopt_target *qopt_x86_target(qopt_isa isa);
const qopt_target *qopt_arm_target(qopt_isa isa);
/// NULL unless `architecture` is 80, 89, 90 or 100.
const qopt_target *qopt_nvidia_target(int architecture);

/// The fields that all CPUs share. A tile of f32 is a third of L1, and scratch is on the stack.
#define QOPT_CPU_LIMITS                                                                            \
  .product_columns = QOPT_MATMUL_TILE_COLUMNS, .row_scratch = 1 << 15, .longest_row = 1 << 16,     \
  .enough_rows = 8, .tile_elements = 4096, .reduction_scratch = 1 << 17, .spill_scratch = 1 << 15
