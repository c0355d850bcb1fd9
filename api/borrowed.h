// Constants start as pointers into a file's bytes or the host's tensors. These functions give a
// module weights of its own, so that it needs neither any longer.
#pragma once

#include "api/program.h"

/// Packs or copies a lowered program's weights into the weight store. It frees files and computed
/// constants as it goes, unless other IR may still read them. A bound constant that is not packed
/// is copied only under the option "copy-constants". After a failure it can be called again.
QOPT_MUST_USE qopt_status qopt_make_weights(qopt_program *program);

/// For a program that is not lowered: under that option, copies every bound constant that it reads.
QOPT_MUST_USE qopt_status qopt_detach_constants(qopt_program *program);
