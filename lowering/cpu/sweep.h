// The loops of one sweep over a tile of rows.
#pragma once

#include "lowering/emit/pull.h"

void emit_sweep(qopt_puller *p, const qopt_sweep *sweep, qopt_range rows);
