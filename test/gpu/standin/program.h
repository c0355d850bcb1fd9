// A module of PTX, decoded for the interpreter.
#pragma once

#include "driver.h"
#include "list.h"
#include "numbers.h"

typedef enum { GLOBAL, SHARED, LOCAL, CONSTANT, PARAMETER, GENERIC } Space;

/// Variable `n` in shared, local or constant memory lies in the window of addresses that starts
/// at `(n + 1) << WINDOW_BITS`. So its address fits in 32 bits, and an overrun meets no neighbour.
/// A generic address is that, plus its space shifted by `SPACE_SHIFT`.
enum { WINDOW_BITS = 20, SPACE_SHIFT = 60, WARP = 32, MAX_THREADS = 1024 };

/// A function's frame is an array of 64-bit slots, which hold its registers, its constants and
/// its parameters. Every frame starts with these.
enum { SINK, ZERO, ONE, THREAD_INDEX, LANE_INDEX, BLOCK_INDEX, BLOCK_SIZE, GRID_SIZE, FIXED_SLOTS };
typedef uint32_t Slot;

typedef enum {
  COMPUTE,    ///< The result, then up to four arguments.
  UNPACK,     ///< The source, then `count` results.
  LOAD,       ///< The address, then `count` results.
  STORE,      ///< The address, then `count` values.
  ATOMIC,     ///< The address, the result, then two arguments.
  COPY_ASYNC, ///< The shared address, the global one, its offset, and the bytes to read.
  COMMIT_COPIES,
  AWAIT_COPIES, ///< `offset` groups may remain, or if it is negative not even uncommitted copies.
  BRANCH,       ///< It goes to instruction `offset`.
  BRANCH_TABLE, ///< An index, then the number of branches that start at instruction `offset`.
  CALL,         ///< `offset` is an index into the function's calls.
  RETURN,
  EXIT,
  TRAP,
  BARRIER,
  WARP_BARRIER,
  SHUFFLE, ///< The result, its validity, the value, the lane, the clamp and the members.
  NOTHING,
} Opcode;

typedef enum { BUTTERFLY, INDEXED, DOWN, UP } ShuffleMode;

/// A comparison is the set of the outcomes for which it holds.
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

enum {
  KEEP_NAN = 1,
  RELU = 2,
  SATURATE = 4,
  FINITE = 8,
  TO_INTEGRAL = 16,
  READ_ONLY = 32, ///< A load goes through the cache that does not see stores.
  SHORT_ADDRESS = 64,
  WRONG_LANE = 128,
};

typedef struct Instruction Instruction;
typedef uint64_t Operation(const Instruction *in, uint64_t a, uint64_t b, uint64_t c, uint64_t d);

struct Instruction {
  uint8_t opcode;
  bool guard_negated;
  uint8_t flags;
  uint8_t mode; ///< A Space, a Rounding, a ShuffleMode or a comparison.
  uint8_t count;
  Type type, source_type;
  Slot guard;
  Operation *operation, *lane_operation;
  Slot slots[9];
  int line;
  int64_t offset;
};

typedef struct {
  Slot slot;
  size_t bytes;
} Parameter;

typedef struct {
  Function *callee;
  Parameter result;
  LIST(Parameter) arguments;
} Call;

typedef struct {
  Slot slot;
  uint64_t value;
} Constant;

typedef struct {
  Space space;
  uint64_t address;
  size_t bytes;
  bool dynamic;  ///< The launch gives the size.
  uint8_t *data; ///< The contents of a global or constant variable.
} Variable;

struct Function {
  char *name;
  size_t index;
  bool is_kernel, is_defined;
  Parameter result;
  LIST(Parameter) parameters;
  LIST(Instruction) code;
  LIST(Constant) constants;
  LIST(Call) calls;
  LIST(size_t) variables; ///< The indices of the module's variables that it names.
  Slot slot_count;
  uint64_t max_threads, required_threads; ///< They are zero unless the kernel declares them.
  int64_t dynamic_shared_limit;           ///< It is negative until the host sets it.
};

struct Module {
  Context *context;
  LIST(Function *) functions;
  LIST(Variable) variables;
};

typedef enum { NO_SABOTAGE, DROP_BARRIERS, SPOIL_SHUFFLES } Sabotage;

enum { MESSAGE_BYTES = 1024 };

/// Decodes PTX for a device, or returns null and leaves the reason in `message`.
Module *module_create(const char *text, int capability, Sabotage sabotage, char *message);
void module_destroy(Module *module);

static inline bool is_assertion(const Function *function) {
  return !function->is_defined && strcmp(function->name, "__assertfail") == 0;
}
