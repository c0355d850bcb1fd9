// Finds races in shared memory, from each byte's last write and the reads since.
#include "machine.h"

static void check_order(Machine *m, size_t offset, Touch earlier, const char *verb) {
  if (earlier.time < m->block_start)
    return;
  if (earlier.is_pending)
    fail_launch(m, LAUNCH_FAILED,
                "race in shared memory: thread %u has not waited for its cp.async to byte %zu",
                earlier.thread, offset);
  if (!comes_after(m, earlier))
    fail_launch(m, LAUNCH_FAILED,
                "race in shared memory: thread %u%s %s byte %zu with no barrier since",
                earlier.thread, earlier.company == ALONE ? "" : " and others", verb, offset);
}

static void note_read(const Machine *m, Touch *read) {
  unsigned thread = m->thread->index;
  if (read->time < m->last_barrier || comes_after(m, *read))
    *read = (Touch){.thread = thread};
  else if (read->thread / WARP != thread / WARP)
    read->company = WITH_OTHER_WARPS;
  else if (read->company == ALONE)
    read->company = WITH_ITS_WARP;
  read->time = m->time;
}

uint8_t *access_shared(Machine *m, size_t offset, size_t bytes, Access access) {
  for (size_t byte = offset; byte < offset + bytes; byte++) {
    SharedHistory *history = &m->shared_history[byte];
    if (access != WRITE && history->write.time < m->block_start)
      fail_launch(m, LAUNCH_FAILED, "read of shared memory that nothing wrote, at byte %zu", byte);
    check_order(m, byte, history->write, "wrote");
    if (access >= WRITE)
      check_order(m, byte, history->read, "read");
    // An atomic update leaves no mark. If it races with another access, one order has that first.
    if (access == WRITE)
      history->write = (Touch){m->time, m->thread->index};
    else if (access != UPDATE)
      note_read(m, &history->read);
  }
  return m->shared + offset;
}

static void mark_copy(Machine *m, Copy copy, bool is_pending) {
  for (size_t byte = copy.offset; byte < copy.offset + copy.bytes; byte++)
    m->shared_history[byte].write = (Touch){m->time, m->thread->index, ALONE, is_pending};
}

uint8_t *start_copy(Machine *m, size_t offset, size_t bytes) {
  uint8_t *memory = access_shared(m, offset, bytes, WRITE);
  Copy copy = {offset, bytes, m->thread->committed_groups};
  mark_copy(m, copy, true);
  APPEND(m->thread->copies, copy);
  return memory;
}

void finish_copies(Machine *m, int64_t group) {
  Thread *thread = m->thread;
  size_t kept = 0;
  for (size_t i = 0; i < thread->copies.count; i++) {
    Copy copy = thread->copies.items[i];
    if (copy.group < group)
      mark_copy(m, copy, false);
    else
      thread->copies.items[kept++] = copy;
  }
  thread->copies.count = kept;
}
