// What outlives any one op: the MLIR context with the dialect loaded, the addresses of the weights,
// and the notes that become the report.
#pragma once

#include "dialect/ir.h"
#include "dialect/target.h"

#include <jansson.h>
#include <qopt/runtime.h>

/// The newest version of the IR that this build reads. Modules carry theirs as `qopt.version`.
enum { QOPT_IR_VERSION = 1 };

typedef struct qopt_owned {
  void *object;
  void (*release)(void *object);
} qopt_owned;

typedef struct qopt_context {
  MlirContext mlir;
  bool owns_mlir;
  _Atomic int references;
  const qopt_target *target; ///< A program sets it. Importers and passes need it.

  /// stb_ds map from a constant's attribute to its bytes. See constant.h.
  struct {
    const void *key;
    const void *value;
  } *blobs;
  /// stb_ds map from the same keys to those bytes that the context must free.
  struct {
    const void *key;
    void *value;
  } *adopted;
  qopt_owned *owned; ///< stb_ds array.

  json_t *rewrites;  ///< Object: what each rewrite did or declined, by name and place.
  json_t *fallbacks; ///< Array: the operators that an importer could not convert.
  json_t *disabled;  ///< Object: its keys name the rewrites that are turned off.

  qopt_status failure; ///< What a pipeline returns if one of its passes has failed.
} qopt_context;

/// Loads the dialect into `mlir`, or into a context of its own if that is null.
QOPT_MUST_USE qopt_status qopt_context_create(MlirContext mlir, qopt_context **context);
qopt_context *qopt_context_retain(qopt_context *context);
void qopt_context_release(qopt_context *context);

/// Keeps `object`, such as memory that constants point into, until the context goes. Returns it.
void *qopt_context_own(qopt_context *context, void *object, void (*release)(void *));

bool qopt_rewrite_is_enabled(const qopt_context *context, const char *name);
void qopt_enable_rewrite(qopt_context *context, const char *name, bool is_enabled);
/// Records that a rewrite fired at `op`, which withdraws any earlier refusal there.
void qopt_note_applied(qopt_context *context, const char *name, MlirOperation op);
/// Records why a rewrite that nearly matched at `op` did not fire. Returns false.
bool qopt_note_declined(qopt_context *context, const char *name, MlirOperation op,
                        const char *format, ...) __attribute__((format(printf, 4, 5)));
/// Whether that rewrite has been declined at `op`, and has not fired there since.
bool qopt_has_declined(const qopt_context *context, const char *name, MlirOperation op);
/// Whether that rewrite has fired anywhere.
bool qopt_has_applied(const qopt_context *context, const char *name);
/// Records an operator that cannot be imported. `node` is its name in the source graph.
void qopt_note_fallback(qopt_context *context, const char *op, const char *node,
                        const char *reason);

/// A JSON string, with anything that is not UTF-8 replaced.
json_t *qopt_json_text(const char *text);
