// Interprets one thread's instructions.
#include "machine.h"

#include <inttypes.h>

/// A thread that takes this many branches without waiting for another is taken to be stuck.
enum { MAX_BRANCHES = 100 * 1000 * 1000 };

static const char *const space_names[] = {"global", "shared", "local", "constant", "parameter"};

static void check_alignment(Machine *m, Space space, uint64_t address, size_t bytes) {
  if (address & (bytes - 1))
    fail_launch(m, MISALIGNED_ADDRESS, "misaligned access to %zu bytes of %s memory at 0x%" PRIx64,
                bytes, space_names[space], address);
}

/// Gives the index of the variable that holds the bytes, and their offset in its memory.
static size_t find_variable(Machine *m, Space space, uint64_t address, size_t bytes,
                            size_t *offset) {
  const Module *module = m->request.module;
  size_t index = (address >> WINDOW_BITS) - 1;
  if (index >= module->variables.count || module->variables.items[index].space != space)
    fail_launch(m, ILLEGAL_ADDRESS, "stray access to %zu bytes of %s memory at 0x%" PRIx64, bytes,
                space_names[space], address);
  Placement placement = m->placements[index];
  int64_t within = (int64_t)(address - module->variables.items[index].address);
  if (within < 0 || within + bytes > placement.bytes)
    fail_launch(m, ILLEGAL_ADDRESS,
                "stray access to %zu bytes of %s memory, at offset %" PRId64
                " of a variable of %zu bytes",
                bytes, space_names[space], within, placement.bytes);
  *offset = placement.offset + within;
  return index;
}

static uint8_t *access_memory(Machine *m, Space space, uint64_t address, size_t bytes,
                              Access access) {
  if (space == GENERIC) {
    space = address >> SPACE_SHIFT <= CONSTANT ? address >> SPACE_SHIFT : GLOBAL;
    address -= (uint64_t)space << SPACE_SHIFT;
  }
  check_alignment(m, space, address, bytes);
  if (space == GLOBAL)
    return access_global(m, address, bytes, access);
  if (space == PARAMETER) {
    const Function *function = m->thread->place.function;
    size_t frame_bytes = function->slot_count * sizeof(uint64_t);
    if (address < FIXED_SLOTS * sizeof(uint64_t) || address > frame_bytes - bytes)
      fail_launch(m, ILLEGAL_ADDRESS, "stray access to parameter memory at 0x%" PRIx64, address);
    return (uint8_t *)frame_of(m, m->thread, function) + address;
  }
  size_t offset, variable = find_variable(m, space, address, bytes, &offset);
  if (space == SHARED)
    return access_shared(m, offset, bytes, access);
  if (space == LOCAL)
    return m->thread->local + offset;
  if (access >= WRITE)
    fail_launch(m, ILLEGAL_ADDRESS, "stray write to constant memory");
  return m->request.module->variables.items[variable].data + offset;
}

static uint64_t address_in(const Instruction *in, const uint64_t *frame) {
  uint64_t address = frame[in->slots[0]] + in->offset;
  return in->flags & SHORT_ADDRESS ? (uint32_t)address : address;
}

/// Copies one element. Each size is spelled out so that the compiler inlines the copy.
static inline void copy_element(void *to, const void *from, size_t bytes) {
  if (bytes == 4)
    memcpy(to, from, 4);
  else if (bytes == 8)
    memcpy(to, from, 8);
  else if (bytes == 2)
    memcpy(to, from, 2);
  else
    memcpy(to, from, 1);
}

static void load(Machine *m, const Instruction *in, uint64_t *frame) {
  size_t size = in->type.bits / 8;
  const uint8_t *memory = access_memory(m, in->mode, address_in(in, frame), size * in->count,
                                        in->flags & READ_ONLY ? READ_UNCHANGING : READ);
  for (int i = 0; i < in->count; i++) {
    uint64_t value = 0;
    copy_element(&value, memory + i * size, size);
    frame[in->slots[i + 1]] = extended(value, in->type);
  }
}

/// Stores element by element, since one that is written `_` is left out.
static void store(Machine *m, const Instruction *in, const uint64_t *frame) {
  size_t size = in->type.bits / 8;
  uint64_t address = address_in(in, frame);
  check_alignment(m, in->mode == GENERIC ? GLOBAL : in->mode, address, size * in->count);
  for (int i = 0; i < in->count; i++)
    if (in->slots[i + 1] != SINK)
      copy_element(access_memory(m, in->mode, address + i * size, size, WRITE),
                   &frame[in->slots[i + 1]], size);
}

static void update(Machine *m, const Instruction *in, uint64_t *frame) {
  size_t size = in->type.bits / 8;
  uint8_t *memory = access_memory(m, in->mode, address_in(in, frame), size, UPDATE);
  uint64_t before = 0;
  copy_element(&before, memory, size);
  uint64_t after = in->operation(in, before, frame[in->slots[2]], frame[in->slots[3]], 0);
  copy_element(memory, &after, size);
  frame[in->slots[1]] = before;
}

static void copy_async(Machine *m, const Instruction *in, const uint64_t *frame) {
  uint64_t to = address_in(in, frame), from = frame[in->slots[1]] + frame[in->slots[2]];
  size_t offset, bytes = in->count, read_bytes = (uint32_t)frame[in->slots[3]];
  if (read_bytes > bytes)
    fail_launch(m, ILLEGAL_ADDRESS, "stray read of %zu bytes by a cp.async of %zu", read_bytes,
                bytes);
  check_alignment(m, SHARED, to, bytes);
  check_alignment(m, GLOBAL, from, bytes);
  find_variable(m, SHARED, to, bytes, &offset);
  uint8_t *memory = memset(start_copy(m, offset, bytes), 0, bytes);
  if (read_bytes)
    memcpy(memory, access_global(m, from, read_bytes, READ), read_bytes);
}

static void unpack(const Instruction *in, uint64_t *frame) {
  uint64_t value = frame[in->slots[0]];
  for (int i = 0; i < in->count; i++)
    frame[in->slots[i + 1]] = value >> i * (in->type.bits / in->count);
}

static _Noreturn void fail_assertion(Machine *m, const Call *call, const uint64_t *frame) {
  char text[MESSAGE_BYTES / 2] = "";
  uint64_t address = frame[call->arguments.items[0].slot];
  for (size_t i = 0; i + 1 < sizeof text && (!i || text[i - 1]); i++)
    text[i] = (char)*access_memory(m, GENERIC, address + i, 1, READ);
  fail_launch(m, ASSERTION_FAILED, "assertion failed: %s", text);
}

static void enter(Machine *m, Thread *thread, const uint64_t *frame) {
  const Call *call = &thread->place.function->calls.items[thread->place.at->offset];
  const Function *callee = call->callee;
  if (!callee->is_defined)
    fail_assertion(m, call, frame);
  uint64_t *callee_frame = frame_of(m, thread, callee);
  for (size_t i = 0; i < call->arguments.count; i++) {
    Parameter parameter = callee->parameters.items[i];
    memcpy(callee_frame + parameter.slot, frame + call->arguments.items[i].slot, parameter.bytes);
  }
  thread->callers[thread->depth++] = thread->place;
  thread->place = (Place){callee, callee->code.items};
}

static void leave(Machine *m, Thread *thread, const uint64_t *frame) {
  Parameter result = thread->place.function->result;
  Place caller = thread->callers[--thread->depth];
  const Call *call = &caller.function->calls.items[caller.at->offset];
  memcpy(frame_of(m, thread, caller.function) + call->result.slot, frame + result.slot,
         result.bytes);
  thread->place = (Place){caller.function, caller.at + 1};
}

void run_thread(Machine *m) {
  Thread *thread = m->thread;
  uint64_t *frame = frame_of(m, thread, thread->place.function);
  int branches = 0;
  for (const Instruction *next = thread->place.at;;) {
    const Instruction *in = next++;
    const Slot *slots = in->slots;
    if ((frame[in->guard] & 1) == in->guard_negated)
      continue;
    if (in->opcode == COMPUTE) {
      frame[slots[0]] =
          in->operation(in, frame[slots[1]], frame[slots[2]], frame[slots[3]], frame[slots[4]]);
      continue;
    }
    thread->place.at = in;
    switch (in->opcode) {
    case UNPACK:
      unpack(in, frame);
      break;
    case LOAD:
      load(m, in, frame);
      break;
    case STORE:
      store(m, in, frame);
      break;
    case ATOMIC:
      update(m, in, frame);
      break;
    case COPY_ASYNC:
      copy_async(m, in, frame);
      break;
    case COMMIT_COPIES:
      thread->committed_groups++;
      break;
    case AWAIT_COPIES:
      finish_copies(m, thread->committed_groups - in->offset);
      break;
    case BRANCH:
      if (++branches == MAX_BRANCHES)
        fail_launch(m, LAUNCH_TIMEOUT, "endless loop");
      next = thread->place.function->code.items + in->offset;
      break;
    case BRANCH_TABLE:
      if ((uint32_t)frame[slots[0]] >= slots[1])
        fail_launch(m, LAUNCH_FAILED, "brx.idx has no target %u", (uint32_t)frame[slots[0]]);
      next = thread->place.function->code.items + in->offset + (uint32_t)frame[slots[0]];
      break;
    case CALL:
    case RETURN:
      if (in->opcode == RETURN && !thread->depth) {
        thread->state = EXITED;
        return;
      }
      (in->opcode == CALL ? enter : leave)(m, thread, frame);
      frame = frame_of(m, thread, thread->place.function);
      next = thread->place.at;
      break;
    case EXIT:
      thread->state = EXITED;
      return;
    case TRAP:
      fail_launch(m, LAUNCH_FAILED, "trap");
    case BARRIER:
      thread->state = AT_BARRIER;
      return;
    case WARP_BARRIER:
    case SHUFFLE:
      thread->state = AWAITING_WARP;
      return;
    default:
      break;
    }
  }
}
