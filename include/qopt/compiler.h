// libqopt: reads a graph, runs passes on it, and gives back code.
//
// A program belongs to one thread at a time; separate programs may be used concurrently. Failures
// return a status, with the message in qopt_last_error(). Nothing here exits or aborts on bad
// input.
#ifndef QOPT_COMPILER_H
#define QOPT_COMPILER_H

#include <qopt/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/// "MAJOR.MINOR.PATCH".
QOPT_API const char *qopt_version(void);

/// Writes the path of this user's cache to `folder`, and makes that folder. Returns 0 if there is
/// to be no cache, or if the path needs more than `size` bytes.
QOPT_API int qopt_cache_folder(char *folder, size_t size);

/// Receives output piece by piece. `data` need not end in NUL.
typedef void (*qopt_write_fn)(void *user, const char *data, size_t size);

// ---- Programs ----

/// One graph on its way through the compiler, with its options and its report.
typedef struct qopt_program qopt_program;

QOPT_API QOPT_MUST_USE qopt_status qopt_program_create(qopt_program **program);
/// Modules made from the program stay valid.
QOPT_API void qopt_program_destroy(qopt_program *program);

/// | name                         | value                                                        |
/// |------------------------------|--------------------------------------------------------------|
/// | cpu                          | native (the default), or a level or CPU of docs/tools.md     |
/// | gpu                          | sm_80, sm_89, sm_90, sm_100, or native for the first GPU's   |
/// | disable                      | a rewrite to turn off; may be given several times            |
/// | follow-autocast              | a recipe that callers may choose; may be given several times |
/// | copy-constants               | true or false; see qopt_program_bind_constant                |
/// | page-out-constants           | true or false; evicts mapped constants once they are packed  |
/// | equate-sizes                 | true or false; true: no dynamic size of ONNX broadcasts      |
/// | allow-unregistered-dialect   | true or false                                                |
/// | print-ir-after-all, timing   | true or false; they print to standard error                  |
/// | print-debuginfo, print-op-generic | true or false; they shape emitted MLIR                  |
QOPT_API QOPT_MUST_USE qopt_status qopt_program_set_option(qopt_program *program, const char *name,
                                                           const char *value);

typedef enum qopt_severity {
  QOPT_SEVERITY_ERROR,
  QOPT_SEVERITY_WARNING,
  QOPT_SEVERITY_NOTE,
  QOPT_SEVERITY_REMARK,
} qopt_severity;

/// Valid during the callback only.
typedef struct qopt_diagnostic {
  qopt_severity severity;
  const char *location; ///< As it would be printed; empty if unknown.
  int line, column;     ///< 0 if unknown.
  const char *message;
} qopt_diagnostic;

/// Calls `handle` for every diagnostic from now on. Errors still reach qopt_last_error().
QOPT_API void qopt_program_on_diagnostic(qopt_program *program,
                                         void (*handle)(void *user, const qopt_diagnostic *),
                                         void *user);

// ---- Input: a program reads one graph, once ----

typedef enum qopt_input_kind {
  QOPT_INPUT_MLIR = 0, ///< Text or bytecode.
  QOPT_INPUT_PT2 = 1,
  QOPT_INPUT_ATEN_JSON = 2, ///< An ATen graph alone, as a .pt2 archive's models/model.json.
  QOPT_INPUT_ONNX = 3,
} qopt_input_kind;

/// Makes an ATen or ONNX graph's input `name` a constant. Call it before reading. The elements are
/// borrowed, and must not change, for as long as the program or any module made from it is used.
/// Under the option "copy-constants" that ends when the first module has been made.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_bind_constant(qopt_program *program,
                                                              const char *name,
                                                              const DLTensor *tensor);

/// Reads and verifies a graph; `name` is for messages. `data` is not needed afterwards.
/// If operators are unsupported, fails with QOPT_UNSUPPORTED and lists them as the report's
/// fallbacks.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_read(qopt_program *program, qopt_input_kind kind,
                                                     const char *name, const void *data,
                                                     size_t size);
/// The same for a .mlir, .mlirbc, .pt2 or .onnx file, which is not needed afterwards either.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_read_file(qopt_program *program, const char *path);

/// Says which nodes of an ONNX model or of ATen's JSON qopt takes, for a host that runs the others
/// itself. The program reads nothing by it. Writes a JSON object:
///
///     {"version": 1,
///      "refused": [{"op": "NonZero", "node": "found", "index": 7, "reason": "..."}],
///      "values": {"shape": {"format": "i64", "shape": [2], "elements": ["batch", 64]}}}
///
/// Every node that is not refused is taken, given the results of those that are. An entry whose
/// "op" is "input" or "output" is about a value. Only ONNX has "index", the node's place in the
/// graph, and fills in "values". A value has "elements" if constants and shapes decide them.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_survey(qopt_program *program, qopt_input_kind kind,
                                                       const char *name, const void *data,
                                                       size_t size, qopt_write_fn write,
                                                       void *user);

// ---- Passes ----

/// The name of qopt's pass number `index`, or NULL past the last. `summary` may be NULL.
QOPT_API const char *qopt_pass_name(int index, const char **summary);

/// Runs a textual pipeline, in which qopt's passes and MLIR's own may be mixed.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_run_passes(qopt_program *program,
                                                           const char *pipeline);

/// Where a host's own passes and patterns run. Each point has a list of them.
typedef enum qopt_pipeline_point {
  QOPT_AFTER_IMPORT = 0,   ///< On the normalized graph, before any rewrite of qopt's.
  QOPT_AFTER_OPTIMIZE = 1, ///< After those rewrites, before fusion.
} qopt_pipeline_point;

/// Adds the patterns in a .pdll file, or in any other as PDL, to the list at `point`. A list runs
/// by rising `order`, and then by name, which here is `path`. Fails if that name is taken.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_add_patterns(qopt_program *program,
                                                             qopt_pipeline_point point, int order,
                                                             const char *path);

// ---- Output ----

typedef enum qopt_output_kind {
  QOPT_OUTPUT_MLIR = 0, ///< The IR as it stands, like the bytecode.
  QOPT_OUTPUT_BYTECODE = 1,
  QOPT_OUTPUT_LLVM = 2, ///< This kind and those after it finish compiling first.
  QOPT_OUTPUT_ASSEMBLY = 3,
  QOPT_OUTPUT_OBJECT = 4,
  QOPT_OUTPUT_SHARED = 5,      ///< Can only be saved. A C header is written beside it.
  QOPT_OUTPUT_REPORT_JSON = 6, ///< What has been done so far, like the text.
  QOPT_OUTPUT_REPORT_TEXT = 7,
  QOPT_OUTPUT_PTX = 8, ///< The kernels of a program for a GPU. It finishes compiling first.
} qopt_output_kind;

QOPT_API QOPT_MUST_USE qopt_status qopt_program_emit(qopt_program *program, qopt_output_kind kind,
                                                     qopt_write_fn write, void *user);
/// Writes a file whole or not at all. The symbols of an object or library are named after it.
/// Refuses to replace a file that the program has read, unless IR replaces IR, and a header that
/// qopt did not write.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_save(qopt_program *program, qopt_output_kind kind,
                                                     const char *path);

/// Lays out any report's JSON for a terminal.
QOPT_API QOPT_MUST_USE qopt_status qopt_report_format(const char *json, qopt_write_fn write,
                                                      void *user);
/// The same as one HTML page, which loads nothing else.
QOPT_API QOPT_MUST_USE qopt_status qopt_report_format_html(const char *json, qopt_write_fn write,
                                                           void *user);

/// Finishes compiling, into this process. Release the module with qopt_module_unload.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_jit(qopt_program *program,
                                                    const qopt_module **module);

/// A module that runs the IR as it stands on the reference evaluator. Released the same way.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_reference(qopt_program *program,
                                                          const qopt_module **module);

/// Compiles the IR as it stands, without changing it, and compares one call with the reference
/// evaluator under the numerics contract. Writes a line for each comparison, and fails with
/// QOPT_INTERNAL_ERROR on a mismatch. A NULL `entry` means the first.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_check(qopt_program *program, const char *entry,
                                                      const DLTensor *inputs, int num_inputs,
                                                      qopt_write_fn write, void *user);

/// A layer's weight from before it was quantized: dense floats, in the shape that PyTorch gives it.
typedef struct qopt_original_weight {
  const char *layer;
  DLTensor weight;
} qopt_original_weight;

/// Compiles the IR as it stands, without changing it, and calls it. Writes the report's JSON with
/// each quantized tensor's error and each kernel's time. Weights that are stored as codes are
/// measured only if `originals` has them. A NULL `entry` means the first.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_measure_error(
    qopt_program *program, const char *entry, const DLTensor *inputs, int num_inputs,
    const qopt_original_weight *originals, int num_originals, qopt_write_fn write, void *user);

#ifdef __cplusplus
}
#endif
#endif
