// Elementwise ops on vectors, in the registers of formats.h.
#pragma once

#include "lowering/emit/emit.h"

MlirValue emit_elementwise(qopt_emitter *e, MlirOperation op, const MlirValue *operands);
