// What a call checks before it trusts compiled code.
#pragma once

#include "runtime/abi.h"

typedef struct qopt_span {
  const char *data;
  int64_t bytes;
} qopt_span;

/// Hashes the bytes of each span, up to one whose `data` is NULL, and returns the hashes' sum.
/// Many spans are shared among the threads, as a call's work is.
QOPT_API uint64_t qopt_fingerprint(const qopt_span *spans);

/// Whether one of the first `written` of `count` buffers shares a byte with any other.
QOPT_API int qopt_buffers_overlap(const uint64_t *addresses, const uint64_t *bytes, int count,
                                  int written);
