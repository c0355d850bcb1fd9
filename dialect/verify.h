// What IRDL cannot check: formats, and the relations between shapes, axes and blocks.
#pragma once

#include "dialect/ir.h"

/// Emits an error at each faulty op under `root`. Ops that qopt does not know are left alone.
/// Everything else in the compiler relies on this having passed.
bool qopt_verify(MlirOperation root);
