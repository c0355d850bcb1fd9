// The loops of one sweep over a tile of rows.
#pragma once

#include "lowering/pull.h"

/// A range of rows or elements.
typedef struct qopt_range {
  MlirValue begin, end;
  qopt_dim multiple; ///< Both ends are multiples of this,
  qopt_dim length;   ///< and they are this far apart; QOPT_DIM_INVALID if that varies.
} qopt_range;

void emit_sweep(qopt_puller *p, const qopt_sweep *sweep, qopt_range rows);

/// The most elements that a sweep handles in one step.
int qopt_sweep_lanes(qopt_isa isa);
