// softmax(scale * Q K^T + mask) V, a tile of keys at a time, so that no score matrix is stored.
#pragma once

#include "runtime/exec/cpu.h"

/// Names the kernel that runs under `isa`, from the formats alone.
QOPT_API const char *qopt_attention_describe(const qopt_attention_call *call, qopt_isa isa);

/// How many tasks threads share. Only the call's sizes and formats are read.
QOPT_API int64_t qopt_attention_tasks(const qopt_attention_call *call, qopt_isa isa);
