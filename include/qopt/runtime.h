// libqopt_runtime: what compiled code links, and what a host needs in order to call it.
// It never loads LLVM, MLIR or Python. Every function is thread-safe.
#ifndef QOPT_RUNTIME_H
#define QOPT_RUNTIME_H

#include <qopt/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define QOPT_API __attribute__((visibility("default")))
#define QOPT_MUST_USE __attribute__((warn_unused_result))

enum {
  QOPT_MAX_RANK = 8,
  QOPT_MAX_SIZES = 64, ///< Dynamic sizes of one entry.
};

// ---- Errors ----

typedef enum qopt_status {
  QOPT_OK = 0,
  QOPT_INVALID_ARGUMENT = 1, ///< The input is wrong.
  QOPT_UNSUPPORTED = 2,      ///< The input is valid, but qopt or this CPU cannot run it.
  QOPT_OUT_OF_MEMORY = 3,
  QOPT_IO_ERROR = 4,
  QOPT_INTERNAL_ERROR = 5, ///< A bug in qopt.
} qopt_status;

/// The place and cause of this thread's latest failure. Valid until its next one.
QOPT_API const char *qopt_last_error(void);

// ---- Number formats ----

/// Stored libraries hold these numbers, so the list only grows at its end. 4-bit elements are
/// packed across the whole tensor, even index in the low nibble. 6-bit elements take a byte each.
typedef enum qopt_format {
  QOPT_FORMAT_NONE = 0,
  QOPT_BOOL = 1,
  QOPT_I4 = 2,
  QOPT_U4 = 3,
  QOPT_I8 = 4,
  QOPT_U8 = 5,
  QOPT_I16 = 6,
  QOPT_U16 = 7,
  QOPT_I32 = 8,
  QOPT_I64 = 9,
  QOPT_F16 = 10,
  QOPT_BF16 = 11,
  QOPT_F32 = 12,
  QOPT_F64 = 13,
  QOPT_E4M3 = 14,
  QOPT_E5M2 = 15,
  QOPT_E4M3FNUZ = 16,
  QOPT_E5M2FNUZ = 17,
  QOPT_E2M3 = 18,
  QOPT_E3M2 = 19,
  QOPT_E2M1 = 20,
  QOPT_E8M0 = 21,
} qopt_format;

/// "f32", "e4m3", "u8" and so on; "none" for anything that is not a format.
QOPT_API const char *qopt_format_name(qopt_format format);
/// QOPT_FORMAT_NONE if `name` is unknown.
QOPT_API qopt_format qopt_format_from_name(const char *name);
QOPT_API DLDataType qopt_format_to_dlpack(qopt_format format);
/// QOPT_FORMAT_NONE if qopt has no such format.
QOPT_API qopt_format qopt_format_from_dlpack(DLDataType type);
/// The size of `count` dense elements.
QOPT_API size_t qopt_format_bytes(qopt_format format, int64_t count);

/// The value of element `index` of a dense buffer.
QOPT_API double qopt_format_load(qopt_format format, const void *data, int64_t index);
/// Sets element `index` of a dense buffer, rounding and overflowing as docs/numerics.md says of
/// casts. With `saturate`, floats that are too large become the largest finite one.
QOPT_API void qopt_format_store(qopt_format format, void *data, int64_t index, double value,
                                bool saturate);

// ---- The machine ----

/// The name of the highest instruction set that this CPU has and QOPT_MAX_ISA allows.
/// Fails if QOPT_MAX_ISA names no level.
QOPT_API QOPT_MUST_USE qopt_status qopt_isa_in_use(const char **name);

/// Sets how many threads work on each call from this thread; 0 follows OpenMP again.
QOPT_API void qopt_set_threads(int count);
QOPT_API int qopt_get_threads(void);

// ---- Compiled modules ----

/// Compiled code and its weights. It comes from the header written beside a library, from
/// `qopt_module_load`, or from the JIT. Calls may run concurrently.
typedef struct qopt_module qopt_module;
/// One function of a module. It lives as long as the module.
typedef struct qopt_entry qopt_entry;

/// What an entry takes or gives in one position. Borrowed from the module.
typedef struct qopt_tensor_spec {
  const char *name;
  qopt_format format;
  int32_t rank;
  const int64_t *shape; ///< -1 on a dynamic axis.
  int64_t is_updated;   ///< Nonzero for an input that the call writes in place.
} qopt_tensor_spec;

/// Opens a library written by `qopt-compile`, as the file is now. Release it with
/// `qopt_module_unload`. One of more than 64 MiB stays mapped, so while it is loaded replace its
/// file only by renaming another over it, as qopt does.
QOPT_API QOPT_MUST_USE qopt_status qopt_module_load(const char *path, const qopt_module **module);
QOPT_API void qopt_module_unload(const qopt_module *module);

/// The report, as JSON. It lists the slow paths that calls have taken so far, and lives as long as
/// the module.
QOPT_API const char *qopt_module_report(const qopt_module *module);
/// The name of entry number `index`, or NULL past the last.
QOPT_API const char *qopt_module_entry_name(const qopt_module *module, int index);
/// Finds an entry; a NULL name means the first. Fails if the module needs a newer runtime, or
/// instructions that this CPU lacks.
QOPT_API QOPT_MUST_USE qopt_status qopt_module_entry(const qopt_module *module, const char *name,
                                                     const qopt_entry **entry);

QOPT_API int qopt_entry_num_inputs(const qopt_entry *entry);
QOPT_API int qopt_entry_num_outputs(const qopt_entry *entry);
/// NULL if `index` is out of range.
QOPT_API const qopt_tensor_spec *qopt_entry_input(const qopt_entry *entry, int index);
QOPT_API const qopt_tensor_spec *qopt_entry_output(const qopt_entry *entry, int index);

/// Checks `inputs` and writes the shape of each output to a row of `shapes`.
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_output_shapes(const qopt_entry *entry,
                                                            const DLTensor *inputs, int num_inputs,
                                                            int64_t (*shapes)[QOPT_MAX_RANK]);

/// Checks every type and shape, then runs. Inputs may be strided, at the cost of a copy. Outputs
/// are the caller's dense buffers. An input that an output overlaps is copied too; any other
/// overlap with a tensor that is written is an error.
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_call(const qopt_entry *entry, const DLTensor *inputs,
                                                   int num_inputs, const DLTensor *outputs,
                                                   int num_outputs);

/// Runs with no checks, for a host that guards shapes itself. `buffers` lists the inputs, then the
/// outputs, each in the layout that was compiled. `sizes` lists the dynamic sizes in the order of
/// `qopt_entry_size_name`.
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_call_unchecked(const qopt_entry *entry,
                                                             void *const *buffers,
                                                             const int64_t *sizes);
/// The name of dynamic size number `index`, or NULL past the last.
QOPT_API const char *qopt_entry_size_name(const qopt_entry *entry, int index);
/// Writes the shape that each input has at these dynamic `sizes` to a row of `shapes`.
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_input_shapes(const qopt_entry *entry,
                                                           const int64_t *sizes,
                                                           int64_t (*shapes)[QOPT_MAX_RANK]);

// ---- Modules for NVIDIA GPUs ----
//
// qopt_entry_call runs such a module on tensors in CPU memory, which it copies to the first GPU and
// back. The calls below take tensors that are on a GPU already.

/// The architecture that the module was compiled for, such as 90; 0 if it runs on the CPU.
QOPT_API int qopt_module_gpu(const qopt_module *module);

/// Where a call's kernels are queued.
typedef struct qopt_gpu_queue {
  int device;      ///< The GPU's number. qopt uses its primary context, as the CUDA runtime does.
  void *stream;    ///< A CUstream or cudaStream_t; NULL is the default stream.
  void *workspace; ///< Memory on that GPU, which the kernels use until they have run.
  size_t workspace_bytes;
} qopt_gpu_queue;

/// Checks `inputs`, and gives the size of the workspace that a call with them needs. It is often 0.
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_workspace_bytes(const qopt_entry *entry,
                                                              const DLTensor *inputs,
                                                              int num_inputs, size_t *bytes);

/// Checks every tensor, then queues the kernels and returns. Tensors are dense, on the queue's GPU,
/// and start at a multiple of 16 bytes. The module's first call on each GPU loads its kernels and
/// weights. No other call allocates GPU memory or waits, so a CUDA graph can capture it.
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_launch(const qopt_entry *entry,
                                                     const DLTensor *inputs, int num_inputs,
                                                     const DLTensor *outputs, int num_outputs,
                                                     const qopt_gpu_queue *queue);

/// The same two with the arguments of qopt_entry_call_unchecked, and no checks of tensors.
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_workspace_bytes_unchecked(const qopt_entry *entry,
                                                                        const int64_t *sizes,
                                                                        size_t *bytes);
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_launch_unchecked(const qopt_entry *entry,
                                                               void *const *buffers,
                                                               const int64_t *sizes,
                                                               const qopt_gpu_queue *queue);

// ---- Autocast ----

/// How each operand of a linear is quantized. Equal recipes are the same pointer, valid for ever.
typedef struct qopt_recipe qopt_recipe;

/// Takes "current", "block", "mxfp8", "nvfp4", "delayed", "custom", or a recipe's text.
/// NULL means the default, "current".
QOPT_API QOPT_MUST_USE qopt_status qopt_recipe_get(const char *text, const qopt_recipe **recipe);
/// Versioned, and the same in every process.
QOPT_API const char *qopt_recipe_text(const qopt_recipe *recipe);

typedef enum qopt_autocast_mode {
  QOPT_AUTOCAST_DISABLED = 0,
  QOPT_AUTOCAST_ENABLED = 1,
  QOPT_AUTOCAST_CALIBRATING = 2, ///< Linears run unquantized, and those with state observe.
} qopt_autocast_mode;

/// Opens a region on this thread, which alone counts until it is left. A NULL recipe means the
/// default, not the enclosing one. On failure nothing has changed.
QOPT_API QOPT_MUST_USE qopt_status qopt_autocast_enter(qopt_autocast_mode mode,
                                                       const qopt_recipe *recipe);
QOPT_API QOPT_MUST_USE qopt_status qopt_autocast_exit(void);
/// Of this thread's innermost region; outside any, disabled with a NULL recipe. `recipe` may be
/// NULL.
QOPT_API qopt_autocast_mode qopt_autocast_current(const qopt_recipe **recipe);
/// True once in each outermost region, for work that only its first layer should do.
QOPT_API bool qopt_autocast_take_first_module(void);
/// Leaves all of this thread's regions.
QOPT_API void qopt_autocast_reset(void);

/// Succeeds if calling `entry` in a region with `recipe` would quantize by it; else says why not.
QOPT_API QOPT_MUST_USE qopt_status qopt_entry_follows(const qopt_entry *entry,
                                                      const qopt_recipe *recipe);

#ifdef __cplusplus
}
#endif
#endif
