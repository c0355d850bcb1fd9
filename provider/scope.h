// Calling ONNX Runtime, and the memory for what it gives.
//
// Nearly every one of its functions can fail. So code that runs in a scope does not test them: a
// failure jumps back to ort_scope_run. Such code must own no memory but the scope's.
#pragma once

#include <onnxruntime_c_api.h>
#include <setjmp.h>
#include <stdbool.h>

/// The version of ONNX Runtime's interface that the provider needs: that of release 1.24.
enum { ORT_NEEDED_VERSION = 24 };
_Static_assert(ORT_API_VERSION >= ORT_NEEDED_VERSION, "ONNX Runtime's headers are too old");

/// Set when the library is registered.
extern const OrtApi *ort_api;

/// Returns a failure to the caller, for code outside any scope.
#define ORT_TRY(call)                                                                              \
  do {                                                                                             \
    OrtStatus *failure_ = (call);                                                                  \
    if (failure_)                                                                                  \
      return failure_;                                                                             \
  } while (0)

/// A status whose message starts with "qopt: ".
OrtStatus *ort_fail(OrtErrorCode code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/// Starts as zeros.
typedef struct ort_scope {
  struct ort_block *blocks;
  jmp_buf escape;
  OrtStatus *failure;
} ort_scope;

/// Calls `work`, and gives the failure that ended it, or NULL. The scope keeps its memory.
OrtStatus *ort_scope_run(ort_scope *scope, void (*work)(ort_scope *scope, void *user), void *user);
void ort_scope_free(ort_scope *scope);

/// Ends the scope's work unless `status` is NULL.
void ort_check(ort_scope *scope, OrtStatus *status);
/// Zeroed memory for `count` elements and one more.
void *ort_allocate(ort_scope *scope, size_t count, size_t size);
#define ORT_NEW(scope, type, count) ((type *)ort_allocate(scope, count, sizeof(type)))
char *ort_text(ort_scope *scope, const char *format, ...) __attribute__((format(printf, 2, 3)));
