// Shared libraries and objects on disk, each with its C header.
#pragma once

#include "api/program.h"
#include "lowering/object/native.h"

/// A library's symbols start with this: the file's stem, as a C identifier.
qopt_label qopt_library_prefix(const char *path);

/// Finishes compiling. `prefix` is NULL for code that is not to be a library.
QOPT_MUST_USE qopt_status qopt_program_generate(qopt_program *program, const char *prefix,
                                                qopt_code_kind kind, LLVMMemoryBufferRef *code);

QOPT_MUST_USE qopt_status qopt_save_library(qopt_program *program, const char *path);
