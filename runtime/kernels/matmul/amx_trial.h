// Few machines can test the AMX path, so each process tries it against qopt's own kernel first.
#pragma once

#include "runtime/onednn/bridge.h"

typedef struct qopt_amx_verdict {
  bool agrees;    ///< Both ran, and every result is the same.
  double speedup; ///< qopt's time over the bridge's; 0 if either failed.
} qopt_amx_verdict;

/// Runs one product of bytes or of bf16 both ways, a few times, on a thread of its own.
qopt_amx_verdict qopt_amx_try(const qopt_onednn_bridge *bridge, bool is_integer);

/// Why the bridge must not be used, or NULL. If it `is_forced`, only its results count.
const char *qopt_amx_objection(qopt_amx_verdict verdict, bool is_forced);

/// Whether this is the trial's thread. If so, `*bridge` is the one that it is trying, or NULL.
bool qopt_amx_is_on_trial(const qopt_onednn_bridge **bridge);
