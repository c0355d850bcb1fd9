// What qopt_program_bind_constant hands to an importer.
#pragma once

#include <qopt/runtime.h>

/// A graph input whose value is known. The elements are borrowed.
typedef struct qopt_bound_constant {
  const char *name;
  DLTensor tensor;
} qopt_bound_constant;
