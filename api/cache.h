// Machine code kept on disk, under a hash of all that decides it. Weights do not: compiled code
// finds them through its module's table. docs/cache.md has the rest.
//
// The cache only saves time, so nothing here fails: an entry that cannot be used is a miss.
#pragma once

#include "lowering/lowering.h"

#include <limits.h>
#include <llvm-c/Types.h>
#include <llvm-c/blake3.h>

typedef struct qopt_cache_entry {
  char folder[PATH_MAX - NAME_MAX]; ///< Empty if there is no cache.
  uint8_t key[LLVM_BLAKE3_OUT_LEN];
} qopt_cache_entry;

/// The place for the object of a module in the LLVM dialect.
void qopt_cache_locate(MlirOperation module, qopt_isa isa, qopt_cache_entry *entry);
/// NULL on a miss. Otherwise the caller disposes of it.
LLVMMemoryBufferRef qopt_cache_load(const qopt_cache_entry *entry);
void qopt_cache_store(const qopt_cache_entry *entry, LLVMMemoryBufferRef object);
