// Weights start as pointers into a file's bytes or the host's tensors. Lowering packs most of them
// into memory of its own, and this copies the rest, so that a module needs neither any longer.
#pragma once

#include "api/program.h"

/// For a lowered program. Frees the bytes of its files, unless other IR may still read them. Bound
/// constants are copied only under the option "copy-constants".
QOPT_MUST_USE qopt_status qopt_detach_weights(qopt_program *program);

/// For a program that is not lowered: under that option, copies every bound constant that it reads.
QOPT_MUST_USE qopt_status qopt_detach_constants(qopt_program *program);
