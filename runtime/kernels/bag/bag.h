// Embedding bags that read a table of codes in place: y[b, :] is the sum or mean, over the indices
// i of bag b, of weight[i] * (table[index[i], :] - zero point) * scale.
#pragma once

#include "runtime/exec/cpu.h"

/// QOPT_UNSUPPORTED, with the reason, if there is no kernel for this bag.
QOPT_API QOPT_MUST_USE qopt_status qopt_bag_check(const qopt_bag *bag);

/// Names the kernel that runs under `isa`.
QOPT_API const char *qopt_bag_describe(qopt_isa isa);
