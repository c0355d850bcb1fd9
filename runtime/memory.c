#include "runtime/memory.h"

#include "runtime/status.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MAX_KEPT_BYTES = 128 << 20 };

/// Only a hint, so failure is fine.
static void advise(const void *data, size_t bytes, int advice) {
  uintptr_t begin = ((uintptr_t)data + QOPT_HUGE_PAGE - 1) / QOPT_HUGE_PAGE * QOPT_HUGE_PAGE;
  uintptr_t end = ((uintptr_t)data + bytes) / QOPT_HUGE_PAGE * QOPT_HUGE_PAGE;
  if (begin < end)
    madvise((void *)begin, end - begin, advice);
}

void qopt_advise_huge_pages(void *data, size_t bytes) {
  advise(data, bytes, MADV_HUGEPAGE);
}

void qopt_move_to_huge_pages(const void *data, size_t bytes) {
  const int collapse = 25; // MADV_COLLAPSE, from Linux 6.1, which older headers lack.
  advise(data, bytes, collapse);
}

void qopt_page_out(const void *data, size_t bytes) {
  const int page_out = 21; // MADV_PAGEOUT, from Linux 5.4.
  advise(data, bytes, page_out);
}

void *qopt_allocate(size_t bytes) {
  void *data = NULL;
  if (posix_memalign(&data, bytes >= QOPT_HUGE_PAGE ? QOPT_HUGE_PAGE : QOPT_ALIGNMENT,
                     bytes ? bytes : 1)) {
    qopt_status status = qopt_fail(QOPT_OUT_OF_MEMORY, "cannot allocate %zu bytes", bytes);
    (void)status;
    return NULL;
  }
  qopt_advise_huge_pages(data, bytes);
  return data;
}

typedef struct workspace {
  void *data;
  size_t bytes;
} workspace;

static _Thread_local workspace workspaces[QOPT_WORKSPACE_COUNT];
static pthread_key_t thread_end;

static void free_workspaces(void *all) {
  workspace *spaces = all;
  for (int kind = 0; kind < QOPT_WORKSPACE_COUNT; kind++) {
    free(spaces[kind].data);
    spaces[kind] = (workspace){0};
  }
}

static void create_key(void) {
  pthread_key_create(&thread_end, free_workspaces);
}

void *qopt_workspace(qopt_workspace_kind kind, size_t bytes) {
  workspace *space = &workspaces[kind];
  if (space->data && bytes <= space->bytes)
    return space->data;

  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_key);
  pthread_setspecific(thread_end, workspaces);
  free(space->data);
  *space = (workspace){qopt_allocate(bytes), bytes};
  return space->data;
}

void qopt_release_large_workspaces(void) {
  for (workspace *space = workspaces, *end = space + QOPT_WORKSPACE_COUNT; space < end; space++) {
    if (space->bytes > MAX_KEPT_BYTES) {
      free(space->data);
      *space = (workspace){0};
    }
  }
}
