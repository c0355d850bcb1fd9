// Lays out a kernel's memory, and schedules its blocks, warps and threads.
#include "machine.h"

#include <stdarg.h>

enum { DEFAULT_SHARED_BYTES = 48 * 1024 };

void fail_launch(Machine *m, Result result, const char *format, ...) {
  char cause[MESSAGE_BYTES * 3 / 4];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  const char *kernel = m->request.kernel->name;
  if (m->thread)
    snprintf(m->message, MESSAGE_BYTES, "%s (kernel %.150s, PTX line %d, block %u, thread %u)",
             cause, kernel, m->thread->place.at->line, m->block, m->thread->index);
  else
    snprintf(m->message, MESSAGE_BYTES, "%s (kernel %.150s)", cause, kernel);
  m->result = result;
  longjmp(m->failure, 1);
}

/// Dynamic shared memory comes first, so that all its names have offset zero.
static void place_variable(Machine *m, size_t index) {
  const Variable *variable = &m->request.module->variables.items[index];
  Placement *placement = &m->placements[index];
  if (placement->is_placed)
    return;
  *placement =
      (Placement){0, variable->dynamic ? m->request.dynamic_shared_bytes : variable->bytes, true};
  if (variable->space == LOCAL || (variable->space == SHARED && !variable->dynamic)) {
    size_t *used = variable->space == LOCAL ? &m->local_bytes : &m->shared_bytes;
    placement->offset = *used;
    *used += variable->bytes;
  }
}

static void place_function(Machine *m, const Function *function, int depth) {
  if (depth > MAX_CALL_DEPTH)
    fail_launch(m, LAUNCH_FAILED, "the stand-in cannot run recursion, or calls more than %d deep",
                MAX_CALL_DEPTH);
  size_t found = 0;
  while (found < m->functions.count && m->functions.items[found] != function)
    found++;
  if (found == m->functions.count) {
    APPEND(m->functions, function);
    m->frames[function->index] = m->slot_count;
    m->slot_count += function->slot_count;
    for (size_t i = 0; i < function->variables.count; i++)
      place_variable(m, function->variables.items[i]);
  }
  for (size_t i = 0; i < function->calls.count; i++)
    place_function(m, function->calls.items[i].callee, depth + 1);
}

static void check_resources(Machine *m) {
  const Request *request = &m->request;
  const Function *kernel = request->kernel;
  if (kernel->max_threads && request->threads > kernel->max_threads)
    fail_launch(m, INVALID_VALUE, "a block of %u threads exceeds .maxntid %d", request->threads,
                (int)kernel->max_threads);
  if (kernel->required_threads && request->threads != kernel->required_threads)
    fail_launch(m, INVALID_VALUE, "a block of %u threads differs from .reqntid %d",
                request->threads, (int)kernel->required_threads);
  size_t dynamic = request->dynamic_shared_bytes, fixed = m->shared_bytes - dynamic;
  bool is_allowed = kernel->dynamic_shared_limit < 0
                        ? m->shared_bytes <= DEFAULT_SHARED_BYTES
                        : (int64_t)dynamic <= kernel->dynamic_shared_limit;
  if (!is_allowed || fixed > DEFAULT_SHARED_BYTES || m->shared_bytes > request->device_shared_bytes)
    fail_launch(m, INVALID_VALUE, "too much shared memory: %zu static and %zu dynamic bytes", fixed,
                dynamic);
}

static void allocate_block(Machine *m) {
  m->shared = zeroed(m->shared_bytes, 1);
  m->shared_history = zeroed(m->shared_bytes, sizeof(SharedHistory));
  m->threads = zeroed(m->request.threads, sizeof(Thread));
  for (unsigned i = 0; i < m->request.threads; i++)
    m->threads[i] = (Thread){i, .slots = allocated(malloc(m->slot_count * sizeof(uint64_t))),
                             .local = zeroed(m->local_bytes, 1)};
}

/// Each order has its own poison, so that a result which depends on an unset value differs.
static void prepare_thread(Machine *m, Thread *thread) {
  const Request *request = &m->request;
  int poison = m->reversed ? 0x5A : 0xA5;
  memset(thread->slots, poison, m->slot_count * sizeof(uint64_t));
  memset(thread->local, poison, m->local_bytes);
  for (size_t i = 0; i < m->functions.count; i++) {
    const Function *function = m->functions.items[i];
    uint64_t *frame = frame_of(m, thread, function);
    frame[ZERO] = 0;
    frame[ONE] = 1;
    frame[THREAD_INDEX] = thread->index;
    frame[LANE_INDEX] = thread->index % WARP;
    frame[BLOCK_SIZE] = request->threads;
    frame[GRID_SIZE] = request->blocks;
    for (size_t c = 0; c < function->constants.count; c++)
      frame[function->constants.items[c].slot] = function->constants.items[c].value;
  }
  for (size_t i = 0; i < request->kernel->parameters.count; i++) {
    Parameter parameter = request->kernel->parameters.items[i];
    memcpy(frame_of(m, thread, request->kernel) + parameter.slot, request->parameters[i],
           parameter.bytes);
  }
}

static unsigned in_order(const Machine *m, unsigned step, unsigned count) {
  return m->reversed ? count - 1 - step : step;
}

static uint64_t *operand(const Machine *m, const Thread *thread, int index) {
  return &frame_of(m, thread, thread->place.function)[thread->place.at->slots[index]];
}

static void resume(Thread *thread) {
  thread->state = RUNNABLE;
  thread->place.at++;
}

static bool waits_with(const Thread *thread, const Thread *other) {
  return other->state == thread->state && other->place.at == thread->place.at;
}

static _Noreturn void fail_divergent(Machine *m, Thread *thread, const Thread *absent) {
  m->thread = thread;
  const char *kind = thread->place.at->opcode == SHUFFLE ? "shuffle" : "barrier";
  if (waits_with(thread, absent))
    fail_launch(m, LAUNCH_FAILED, "divergent %s: thread %u has another member mask", kind,
                absent->index);
  fail_launch(m, LAUNCH_FAILED, "divergent %s: thread %u %s at line %d", kind, absent->index,
              absent->state == EXITED ? "exited" : "waits", absent->place.at->line);
}

/// Gives the lane that a shuffle reads, or -1 if that is out of range.
static int source_lane(const Machine *m, const Thread *thread) {
  const Instruction *in = thread->place.at;
  int lane = (int)(thread->index % WARP), control = (int)*operand(m, thread, 4);
  int distance = (int)(*operand(m, thread, 3) & 31) / (in->flags & WRONG_LANE ? 2 : 1);
  int segment = control >> 8 & 31, first = lane & segment,
      limit = first | (control & 31 & ~segment);
  if (in->mode == UP)
    return lane - distance >= limit ? lane - distance : -1;
  int source = in->mode == BUTTERFLY ? lane ^ distance
               : in->mode == DOWN    ? lane + distance
                                     : first | (distance & ~segment);
  return source <= limit ? source : -1;
}

static void shuffle(Machine *m, Thread *warp, uint32_t members) {
  uint64_t values[WARP];
  for (int lane = 0; lane < WARP; lane++)
    if (members >> lane & 1)
      values[lane] = *operand(m, &warp[lane], 2);
  for (int lane = 0; lane < WARP; lane++) {
    if (!(members >> lane & 1))
      continue;
    m->thread = &warp[lane];
    int source = source_lane(m, m->thread);
    if (source >= 0 && !(members >> source & 1))
      fail_launch(m, LAUNCH_FAILED, "divergent shuffle: lane %d is read but takes no part", source);
    *operand(m, m->thread, 0) = values[source < 0 ? lane : source];
    *operand(m, m->thread, 1) = source >= 0;
  }
}

/// Performs the shuffle or warp barrier at which `thread` waits, or returns a member that is not
/// there.
static const Thread *try_meeting(Machine *m, Thread *warp, unsigned lanes, Thread *thread) {
  uint32_t mask = *operand(m, thread, 5), members = low_bits(mask, lanes);
  m->thread = thread;
  if (!(members >> thread->index % WARP & 1))
    fail_launch(m, LAUNCH_FAILED, "divergent shuffle: the thread is not in its own member mask");
  for (unsigned lane = 0; lane < lanes; lane++)
    if (members >> lane & 1 &&
        (!waits_with(thread, &warp[lane]) || (uint32_t)*operand(m, &warp[lane], 5) != mask))
      return &warp[lane];
  if (thread->place.at->opcode == SHUFFLE)
    shuffle(m, warp, members);
  else if (members == low_bits(UINT32_MAX, lanes))
    m->last_warp_barrier[thread->index / WARP] = ++m->time;
  else
    fail_launch(m, LAUNCH_FAILED, "the stand-in cannot run a barrier for part of a warp");
  for (unsigned lane = 0; lane < lanes; lane++)
    if (members >> lane & 1)
      resume(&warp[lane]);
  return NULL;
}

/// Runs a warp until each of its threads has exited or reached a barrier of the block.
static void run_warp(Machine *m, Thread *warp, unsigned lanes) {
  for (bool progressed = true; progressed;) {
    for (unsigned step = 0; step < lanes; step++) {
      m->thread = &warp[in_order(m, step, lanes)];
      if (m->thread->state == RUNNABLE)
        run_thread(m);
    }
    progressed = false;
    Thread *waiting = NULL;
    const Thread *absent = NULL;
    for (unsigned lane = 0; lane < lanes; lane++) {
      if (warp[lane].state != AWAITING_WARP)
        continue;
      waiting = &warp[lane];
      absent = try_meeting(m, warp, lanes, waiting);
      progressed |= !absent;
    }
    if (waiting && !progressed)
      fail_divergent(m, waiting, absent);
  }
}

/// Lets all threads through their barrier, or returns false if they have all exited.
static bool pass_barrier(Machine *m) {
  Thread *waiting = m->threads, *end = m->threads + m->request.threads;
  while (waiting < end && waiting->state == EXITED)
    waiting++;
  if (waiting == end)
    return false;
  for (const Thread *thread = m->threads; thread < end; thread++)
    if (!waits_with(waiting, thread))
      fail_divergent(m, waiting, thread);
  for (Thread *thread = m->threads; thread < end; thread++)
    resume(thread);
  m->last_barrier = ++m->time;
  return true;
}

static void run_block(Machine *m) {
  const Function *kernel = m->request.kernel;
  unsigned threads = m->request.threads, warps = (threads + WARP - 1) / WARP;
  m->block_start = m->last_barrier = ++m->time;
  for (Thread *thread = m->threads; thread < m->threads + threads; thread++) {
    thread->state = RUNNABLE;
    thread->place = (Place){kernel, kernel->code.items};
    thread->depth = 0;
    thread->copies.count = 0;
    for (size_t i = 0; i < m->functions.count; i++)
      frame_of(m, thread, m->functions.items[i])[BLOCK_INDEX] = m->block;
  }
  do {
    for (unsigned step = 0; step < warps; step++) {
      unsigned first = in_order(m, step, warps) * WARP;
      run_warp(m, m->threads + first, threads - first < WARP ? threads - first : WARP);
    }
  } while (pass_barrier(m));
}

static void run_grid(Machine *m, bool reversed) {
  m->reversed = reversed;
  for (unsigned i = 0; i < m->request.threads; i++)
    prepare_thread(m, &m->threads[i]);
  for (unsigned step = 0; step < m->request.blocks; step++) {
    m->block = in_order(m, step, m->request.blocks);
    run_block(m);
  }
  m->thread = NULL;
}

static void run_both_orders(Machine *m, Traffic *traffic) {
  if (setjmp(m->failure))
    return;
  place_function(m, m->request.kernel, 0);
  check_resources(m);
  allocate_block(m);
  run_grid(m, false);
  *traffic = m->traffic;
  rewind_global(m);
  run_grid(m, true);
  compare_global(m);
}

Result run_kernel(const Request *request, Traffic *traffic, char *message) {
  Machine m = {
      .request = *request,
      .traffic = *traffic,
      .message = message,
      .frames = zeroed(request->module->functions.count, sizeof(size_t)),
      .placements = zeroed(request->module->variables.count, sizeof(Placement)),
      .shared_bytes = request->dynamic_shared_bytes,
      .pages = zeroed(request->memory->count, sizeof(Page **)),
  };
  run_both_orders(&m, traffic);
  release_global(&m);
  for (unsigned i = 0; m.threads && i < request->threads; i++) {
    free(m.threads[i].slots);
    free(m.threads[i].local);
    free(m.threads[i].copies.items);
  }
  free(m.threads);
  free(m.shared);
  free(m.shared_history);
  free(m.frames);
  free(m.placements);
  free(m.functions.items);
  return m.result;
}
