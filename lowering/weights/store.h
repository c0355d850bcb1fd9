// The weight store: one copy of each weight in the process, shared by all modules that read it.
//
// A weight's key is its own bytes, which its source and its layout decide. So a source that has
// changed, or whose address has been reused, can never be given an older weight.
#pragma once

#include <stddef.h>

typedef struct qopt_stored_weight {
  const void *data; ///< Aligned as by qopt_allocate. It must not be written.
  size_t bytes;
  // The rest belongs to the store.
  size_t sample, users;
  struct qopt_stored_weight *next;
} qopt_stored_weight;

/// Takes over `data`, from qopt_allocate, and frees it if the store has the same bytes already.
/// Returns NULL if memory is short. Like the next two, it is safe on any thread.
qopt_stored_weight *qopt_store_adopt(void *data, size_t bytes);
/// The same for borrowed bytes, which are copied only if the store lacks them.
qopt_stored_weight *qopt_store_copy(const void *data, size_t bytes);
/// Ends one use of a qopt_stored_weight. The last one frees it.
void qopt_store_release(void *stored);
