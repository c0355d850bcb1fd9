// --verify-diagnostics: comments such as `// expected-error @+1 {{text}}`, as in mlir-opt.
#pragma once

#include <qopt/compiler.h>

typedef struct expectation expectation;

typedef struct expectations {
  const char *file;
  expectation *items;
  int count;
  int mismatches; ///< Each was printed when it was found.
} expectations;

/// Borrows `file` and `text`. Whether or not this succeeds, `finish_expectations` must follow.
bool read_expectations(expectations *expected, const char *file, const char *text);
void match_expectation(expectations *expected, const qopt_diagnostic *diagnostic);
/// Frees them, and returns whether the diagnostics were exactly those expected.
bool finish_expectations(expectations *expected);
