// An entry function as one qopt_run_fn: a line of launches, in stages, which stops at a failure.
#pragma once

#include "lowering/cpu/kernel.h"
#include "lowering/gpu/kernel.h"
#include "lowering/lowering.h"
#include "lowering/plan/launches.h"

typedef struct qopt_gpu_kernel_key {
  const void *function;
  int64_t has_aligned_buffers;
} qopt_gpu_kernel_key;

/// What the entries of one module share.
typedef struct qopt_module_writer {
  qopt_lowered *lowered;
  const struct qopt_launcher *launcher;
  qopt_emitter e;
  qopt_weight_table weights;
  /// stb_ds map from a kernel function to its code.
  struct {
    const void *key;
    qopt_kernel_code value;
  } *kernels;
  int num_strings;
  qopt_emitter on_gpu; ///< In the nested module of a GPU's kernels.
  struct {
    qopt_gpu_kernel_key key;
    qopt_gpu_kernel_code value;
  } *gpu_kernels; ///< stb_ds map.
} qopt_module_writer;

typedef struct qopt_entry_writer {
  qopt_module_writer *module;
  const char *name;
  qopt_emitter e;
  qopt_sizes sizes;
  int num_buffers;      ///< The caller's inputs and outputs.
  qopt_dim *slot_bytes; ///< stb_ds array with the size of each slot of the workspace.
  /// stb_ds map from each value that owns a buffer to its memory, as the launches give it.
  struct {
    const void *key;
    qopt_memory value;
  } *memories;
  qopt_memory packed, scratch; ///< The current launch's packed weight and scratch slot, if any.
  MlirValue buffers, slots, weight_table, status, fault; ///< In the function being written.
  bool failed;                                           ///< An error has been emitted.
} qopt_entry_writer;

/// Writes entry number `index`. Returns false after emitting an error.
bool emit_entry(qopt_module_writer *module, MlirOperation function, int index);
/// Writes one qopt.launch, and adds it to the report.
void emit_launch(qopt_entry_writer *w, MlirOperation launch);

// ---- For the launches ----

/// The address of a tensor's first element; null for a null value.
MlirValue emit_tensor_address(qopt_entry_writer *w, MlirValue value);
/// The addresses of a call's operands and then its results, as an stb_ds array that the caller
/// frees.
MlirValue *emit_call_addresses(qopt_entry_writer *w, MlirOperation call);
/// The address at which `memory` starts; null for QOPT_MEMORY_NONE.
MlirValue emit_memory_address(qopt_entry_writer *w, qopt_memory memory);
/// Opens a branch that runs unless the call has failed.
qopt_scope emit_if_ok(qopt_entry_writer *w);
/// Makes `status` the call's, with the op's place before its message if it is a failure.
void emit_check(qopt_entry_writer *w, MlirOperation op, MlirValue status);

/// Fails the call if the dynamic sizes make a length negative, a tensor too large, or a slice
/// overrun.
void emit_size_checks(qopt_entry_writer *w, MlirOperation function);
/// Fails the call with "PLACE: WHAT VALUE is not in [0, LIMIT)".
void emit_range_failure(qopt_entry_writer *w, MlirOperation op, const char *what, MlirValue value,
                        MlirValue limit);

/// The number of the 8-byte word at which a field of a runtime struct starts.
#define QOPT_WORD(type, field) (offsetof(type, field) / sizeof(int64_t))
#define QOPT_WORDS(type) (sizeof(type) / sizeof(int64_t))
