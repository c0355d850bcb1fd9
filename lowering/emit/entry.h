// An entry function as one qopt_run_fn: a line of launches, in stages, which stops at a failure.
#pragma once

#include "lowering/cpu/kernel.h"
#include "lowering/gpu/kernel.h"
#include "lowering/plan/buffers.h"
#include "lowering/weights/table.h"

typedef struct qopt_gpu_kernel_key {
  const void *function;
  int64_t has_aligned_buffers;
} qopt_gpu_kernel_key;

/// What the entries of one module share.
typedef struct qopt_module_writer {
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
  qopt_buffer_plan plan;
  MlirValue buffers, slots, weight_table, status, fault; ///< In the function being written.
  bool failed;                                           ///< An error has been emitted.
} qopt_entry_writer;

/// Adds the nested module, for a context that has a GPU.
void qopt_begin_gpu_module(qopt_module_writer *module);

bool emit_entry(qopt_module_writer *module, MlirOperation function, int index);

// ---- For the launches ----

/// The address of a tensor's first element; null for a null value.
MlirValue emit_tensor_address(qopt_entry_writer *w, MlirValue value);
/// Those of a call's operands and then its results, as an stb_ds array that the caller frees.
MlirValue *emit_call_addresses(qopt_entry_writer *w, MlirOperation call);
MlirValue emit_weight_address(qopt_entry_writer *w, int place);
/// Opens a branch that runs unless the call has failed.
qopt_scope emit_if_ok(qopt_entry_writer *w);
/// Makes `status` the call's, with the op's place before its message if it is a failure.
void emit_check(qopt_entry_writer *w, MlirOperation op, MlirValue status);

/// Generates the kernel on first use.
const qopt_kernel_code *qopt_code_of_call(qopt_entry_writer *w, MlirOperation call);
MlirValue emit_kernel_context(qopt_entry_writer *w, MlirOperation call);
/// Fails the call if the kernel met an index out of range.
void emit_fault_check(qopt_entry_writer *w, MlirOperation call);

/// Adds the launch just emitted to the report, and returns its list of ops.
json_t *qopt_report_launch(qopt_entry_writer *w, const char *name, const char *kind,
                           const char *impl);
void qopt_report_kernel_ops(json_t *ops, MlirOperation call);
/// Adds the launch of a fused kernel that is no epilogue.
void qopt_report_fused(qopt_entry_writer *w, MlirOperation call, const char *impl);

/// Adds a linear's or conv's launch, named after its place in the model.
json_t *qopt_report_product(qopt_entry_writer *w, MlirOperation op, const char *kind,
                            const char *impl, bool is_packed);
/// Fills in the qopt_segment that takes the result of `part`.
void emit_segment(qopt_entry_writer *w, MlirOperation part, MlirValue *words);

/// Launches a linear with its epilogues, or another op of the library class.
void emit_linear(qopt_entry_writer *w, MlirOperation linear);
void emit_attention(qopt_entry_writer *w, MlirOperation op);
void emit_scatter(qopt_entry_writer *w, MlirOperation op);
void emit_cumsum(qopt_entry_writer *w, MlirOperation op);
void emit_conv(qopt_entry_writer *w, MlirOperation op);
void emit_embedding_bag(qopt_entry_writer *w, MlirOperation op);
void emit_gpu_launch(qopt_entry_writer *w, MlirOperation call);

/// Fails the call if the dynamic sizes make a length negative, a tensor too large, or a slice
/// overrun.
void emit_size_checks(qopt_entry_writer *w, MlirOperation function);
/// Fails the call with "PLACE: WHAT VALUE is not in [0, LIMIT)".
void emit_range_failure(qopt_entry_writer *w, MlirOperation op, const char *what, MlirValue value,
                        MlirValue limit);

/// The number of the 8-byte word at which a field of a runtime struct starts.
#define QOPT_WORD(type, field) (offsetof(type, field) / sizeof(int64_t))
#define QOPT_WORDS(type) (sizeof(type) / sizeof(int64_t))
