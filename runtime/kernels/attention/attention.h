// softmax(scale * Q K^T + mask) V, a tile of keys at a time, so that no score matrix is stored.
#pragma once

#include "runtime/exec/cpu.h"

/// Names the kernel that runs under `isa`, from the formats alone.
QOPT_API const char *qopt_attention_describe(const qopt_attention_call *call, qopt_isa isa);
