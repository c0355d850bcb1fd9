// What a GPU has that LLVM's own operations cannot say: threads and shared memory.
#pragma once

#include "lowering/emit/emit.h"

enum {
  QOPT_WARP = 32,       ///< This many threads can exchange registers.
  QOPT_WIDEST_LOAD = 16 ///< In bytes.
};

/// The number of this thread within its block, which has a power of two of them, as an i64.
MlirValue emit_thread_number(qopt_emitter *e, int threads);
MlirValue emit_block_number(qopt_emitter *e);
/// Waits for all threads of the block, and makes their stores visible to each other.
void emit_barrier(qopt_emitter *e);
/// Gives the vector `x` of the thread whose number differs in the bits of `mask`. All threads of
/// the warp must take part.
MlirValue emit_butterfly(qopt_emitter *e, MlirValue x, int mask);

/// Declares the block's shared memory, once for each module.
void emit_shared_memory_declaration(qopt_emitter *in_module);
MlirValue emit_shared_memory(qopt_emitter *e);
/// Starts to copy 16 aligned bytes from global to shared memory, past the registers.
void emit_copy_to_shared(qopt_emitter *e, MlirValue to, MlirValue from);
/// Waits for this thread's copies.
void emit_wait_for_copies(qopt_emitter *e);

/// Ends the kernel as a failed assertion does, which the next synchronisation reports.
void emit_assertion_failure(qopt_emitter *e, MlirValue message, MlirValue place);
