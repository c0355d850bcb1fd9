// The state of a running kernel.
#pragma once

#include "launch.h"

#include <setjmp.h>

enum { MAX_CALL_DEPTH = 16 };

typedef enum { RUNNABLE, AT_BARRIER, AWAITING_WARP, EXITED } ThreadState;

typedef struct {
  const Function *function;
  const Instruction *at;
} Place;

/// An asynchronous copy that its thread has not waited for.
typedef struct {
  size_t offset, bytes;
  int64_t group;
} Copy;

typedef struct {
  unsigned index;
  ThreadState state;
  Place place;
  Place callers[MAX_CALL_DEPTH];
  int depth;
  uint64_t *slots; ///< One frame for each function, since none is recursive.
  uint8_t *local;
  LIST(Copy) copies;
  int64_t committed_groups;
} Thread;

/// Who touched a byte, and when. Time advances at each barrier and each new block, from one.
typedef struct {
  uint32_t time;
  uint16_t thread;
  uint8_t company; ///< Whether other threads read it too: one of the values below.
  bool is_pending; ///< It is an asynchronous copy that may not have arrived.
} Touch;
enum { ALONE, WITH_ITS_WARP, WITH_OTHER_WARPS };

typedef struct {
  Touch write, read;
} SharedHistory;

typedef struct Page Page;

/// Where a variable lies in shared or local memory. It has no bytes if the kernel cannot name it.
typedef struct {
  size_t offset, bytes;
  bool is_placed;
} Placement;

typedef struct {
  Request request;
  Traffic traffic;
  jmp_buf failure;
  Result result;
  char *message;

  size_t *frames;                   ///< The first slot of each function's frame.
  LIST(const Function *) functions; ///< Those that the kernel can reach.
  Placement *placements;
  size_t slot_count, local_bytes, shared_bytes;

  bool reversed;
  unsigned block;
  Thread *threads;
  Thread *thread; ///< The thread that a failure names, if any.
  uint32_t time, block_start, last_barrier, last_warp_barrier[MAX_THREADS / WARP];

  uint8_t *shared;
  SharedHistory *shared_history;
  Page ***pages; ///< For each range of device memory, the records of its written pages.
  LIST(Page *) written_pages;
  size_t last_range;
} Machine;

typedef enum { READ, READ_UNCHANGING, WRITE, UPDATE } Access;

/// Tells whether the running thread is sure to come after an earlier access.
static inline bool comes_after(const Machine *m, Touch touch) {
  unsigned thread = m->thread->index;
  if (touch.time < m->last_barrier)
    return !touch.time || touch.time >= m->block_start;
  if (touch.company == WITH_OTHER_WARPS || touch.thread / WARP != thread / WARP)
    return false;
  return touch.time < m->last_warp_barrier[thread / WARP] ||
         (touch.thread == thread && touch.company == ALONE);
}

static inline uint64_t *frame_of(const Machine *m, const Thread *thread, const Function *function) {
  return thread->slots + m->frames[function->index];
}

// launch.c
__attribute__((format(printf, 3, 4))) _Noreturn void fail_launch(Machine *m, Result result,
                                                                 const char *format, ...);

// thread.c
/// Runs `m->thread` until it exits or must wait for others.
void run_thread(Machine *m);

// global_memory.c
uint8_t *access_global(Machine *m, uint64_t address, size_t bytes, Access access);
/// Sets aside what the first order wrote, and puts the earlier contents back.
void rewind_global(Machine *m);
/// Fails unless the second order has left what the first did.
void compare_global(Machine *m);
void release_global(Machine *m);

// shared_memory.c
uint8_t *access_shared(Machine *m, size_t offset, size_t bytes, Access access);
uint8_t *start_copy(Machine *m, size_t offset, size_t bytes);
/// Completes the running thread's copies in the groups before `group`.
void finish_copies(Machine *m, int64_t group);
