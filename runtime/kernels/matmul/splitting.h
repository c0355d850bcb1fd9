// Whether to split activations (isa/split.c) depends on their values, so each call decides.
#pragma once

#include "runtime/kernels/matmul/kernel.h"

/// How many activations the decision looks at.
enum { QOPT_SAMPLED_BYTES = 4096 };

/// The plan of `plan->splitter` if a sample of the `m` rows has few outliers, and otherwise `plan`.
/// Both give the same bits.
qopt_plan qopt_plan_for_rows(const qopt_plan *plan, const qopt_matmul_data *a, int64_t m);

/// The same for an image, given that many of its codes, in whole granules.
qopt_plan qopt_plan_for_image_sample(const qopt_plan *plan, const uint8_t *sample);
