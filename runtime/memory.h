// Aligned memory, and the per-thread workspaces that keep calls from allocating.
#pragma once

#include <qopt/runtime.h>

enum { QOPT_ALIGNMENT = 64, QOPT_HUGE_PAGE = 2 << 20 };

/// Cache-line aligned, and on huge pages where that pays. Release it with free().
/// NULL, with qopt_last_error() set, if memory is short.
QOPT_API void *qopt_allocate(size_t bytes);

/// Asks for huge pages under a large buffer that is about to be filled.
QOPT_API void qopt_advise_huge_pages(void *data, size_t bytes);

/// The same for one that is full, and will be read at random. The kernel moves it now, if it can.
QOPT_API void qopt_move_to_huge_pages(const void *data, size_t bytes);

/// Lets the system take back the memory under a large buffer that will not be read soon, if a file
/// has its contents. They stay as they are.
QOPT_API void qopt_page_out(const void *data, size_t bytes);

/// Users that can be active on one thread at the same time each have a workspace of their own.
typedef enum qopt_workspace_kind {
  QOPT_WORKSPACE_CALL = 0, ///< The tensors between a call's kernels.
  QOPT_WORKSPACE_SHARED,   ///< What one runtime kernel shares with its workers.
  QOPT_WORKSPACE_WORKER,   ///< What one of those workers keeps to itself.
  QOPT_WORKSPACE_IMAGE,    ///< A padded image or an expert's rows, which a matmul may then read.
  QOPT_WORKSPACE_SECTIONS, ///< The partial sums of a kernel whose threads share one sum.
  QOPT_WORKSPACE_ROUTES,   ///< The rows that chose each expert.
  QOPT_WORKSPACE_COUNT
} qopt_workspace_kind;

/// At least `bytes` of this thread's workspace, uninitialised and valid until its next request of
/// the same kind. It is kept for later calls, unless it is large. Fails as qopt_allocate does.
QOPT_API void *qopt_workspace(qopt_workspace_kind kind, size_t bytes);

/// Frees those of this thread's workspaces that are larger than 128 MB. A call's threads do this
/// as it ends. Smaller ones stay until the thread ends, since faulting pages in again is slow.
void qopt_release_large_workspaces(void);
