// Decodes the instructions for memory, control and synchronization.
#include "operations.h"
#include "parser.h"

static Space take_space(Parser *p) {
  if (take_modifier(p, "shared::cta"))
    return SHARED;
  int space = take_choice(p, "global shared local const param");
  return space < 0 ? GENERIC : (Space)space;
}

/// Threads run one at a time, so neither caches nor fences change what they see.
static void skip_hints(Parser *p) {
  while (take_choice(
             p,
             "ca cg cs lu cv wb wt volatile weak relaxed acquire release acq_rel sc cta gl gpu sys "
             "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate "
             "L2::evict_normal L2::evict_first L2::evict_last L2::64B L2::128B L2::256B") >= 0) {
  }
}

static Slot read_next_value(Parser *p) {
  expect_token(p, ",");
  return read_value(p);
}

static void read_elements(Parser *p, Instruction *in) {
  bool braced = accept_token(p, "{");
  for (int i = 1; i <= in->count; i++) {
    if (i > 1)
      expect_token(p, ",");
    in->slots[i] = in->opcode == LOAD || token_is(p->token, "_") ? read_result(p) : read_value(p);
  }
  if (braced)
    expect_token(p, "}");
}

static void decode_access(Parser *p, Instruction *in) {
  in->mode = take_space(p);
  in->type = take_type(p);
  in->count = 1 << (take_choice(p, "v2 v4 v8") + 1);
  if (in->opcode == LOAD && in->mode == GLOBAL && take_modifier(p, "nc"))
    in->flags |= READ_ONLY;
  skip_hints(p);
  size_t bytes = in->count * in->type.bits / 8;
  if (in->type.bits < 8 || in->type.lanes > 1 ||
      bytes > (in->mode == GLOBAL || in->mode == GENERIC ? 32 : 16))
    refuse_instruction(p);
  if (bytes == 32)
    require_target(p, 100);
  if (in->opcode == LOAD) {
    read_elements(p, in);
    expect_token(p, ",");
    read_address(p, in, bytes);
  } else {
    read_address(p, in, bytes);
    expect_token(p, ",");
    read_elements(p, in);
  }
}

static void decode_atomic(Parser *p, Instruction *in) {
  static Operation *const operations[] = {integer_add, integer_minimum,  integer_maximum,
                                          bit_and,     bit_or,           bit_xor,
                                          exchange,    compare_and_swap, increment};
  in->mode = take_space(p);
  in->type = take_type(p);
  skip_hints(p);
  int choice = take_choice(p, "add min max and or xor exch cas inc");
  if (choice < 0 || is_float(in->type) || in->type.bits < 16 || in->type.lanes > 1 ||
      (in->mode > SHARED && in->mode != GENERIC))
    refuse_instruction(p);
  in->operation = operations[choice];
  if (*p->mnemonic.text == 'a') { // `atom` has a result, and `red` has none.
    in->slots[1] = read_result(p);
    expect_token(p, ",");
  }
  read_address(p, in, in->type.bits / 8);
  in->slots[2] = read_next_value(p);
  if (in->operation == compare_and_swap)
    in->slots[3] = read_next_value(p);
}

static OPERATION(rebase_address) {
  return low_bits(a, in->type.bits) + b;
}

static void decode_address_conversion(Parser *p, Instruction *in) {
  bool from_generic = take_modifier(p, "to");
  Space space = take_space(p);
  in->type = take_type(p);
  if (space >= PARAMETER || in->type.bits != 64)
    refuse_instruction(p);
  uint64_t base = (uint64_t)space << SPACE_SHIFT;
  in->operation = rebase_address;
  in->slots[0] = read_result(p);
  in->slots[1] = read_next_value(p);
  in->slots[2] = constant_slot(p, from_generic ? -base : base);
}

static void decode_copy(Parser *p, Instruction *in) {
  if (!take_modifier(p, "async"))
    refuse_instruction(p);
  require_target(p, 80);
  int group_form = take_choice(p, "commit_group wait_group wait_all");
  if (group_form >= 0) {
    in->opcode = group_form == 0 ? COMMIT_COPIES : AWAIT_COPIES;
    in->offset = group_form == 1 ? (int64_t)read_number(p) : -1;
    return;
  }
  int cache = take_choice(p, "ca cg");
  if (cache < 0 || !take_modifier(p, "global") || take_space(p) != SHARED)
    refuse_instruction(p);
  skip_hints(p);
  Instruction source = {.mode = GLOBAL};
  in->mode = SHARED;
  read_address(p, in, 0);
  expect_token(p, ",");
  read_address(p, &source, 0);
  expect_token(p, ",");
  uint64_t bytes = read_number(p);
  if (bytes != 16 && (cache == 1 || (bytes != 4 && bytes != 8)))
    refuse(p, "'%.*s' cannot copy %d bytes", p->mnemonic.length, p->mnemonic.text, (int)bytes);
  in->count = bytes;
  in->slots[1] = source.slots[0];
  in->slots[2] = constant_slot(p, source.offset);
  in->slots[3] = accept_token(p, ",") ? read_value(p) : constant_slot(p, bytes);
}

static void decode_barrier(Parser *p, Instruction *in) {
  bool is_for_warp = take_modifier(p, "warp");
  take_modifier(p, "cta");
  take_modifier(p, "aligned");
  if (!take_modifier(p, "sync"))
    refuse_instruction(p);
  in->slots[5] = read_value(p); // A warp's members are where a shuffle has them.
  if (is_for_warp)
    in->opcode = WARP_BARRIER;
  if (p->barriers++ && p->sabotage == DROP_BARRIERS)
    in->opcode = NOTHING;
}

static void decode_shuffle(Parser *p, Instruction *in) {
  int mode = take_choice(p, "bfly idx down up");
  if (mode < 0 || !take_modifier(p, "sync") || !take_modifier(p, "b32"))
    refuse_instruction(p);
  in->mode = mode;
  if (mode == BUTTERFLY && p->sabotage == SPOIL_SHUFFLES)
    in->flags |= WRONG_LANE;
  in->slots[0] = read_result(p);
  in->slots[1] = accept_token(p, "|") ? read_result(p) : SINK;
  for (int i = 2; i <= 5; i++)
    in->slots[i] = read_next_value(p);
}

static void decode_call(Parser *p, Instruction *in) {
  in->offset = (int64_t)p->function->calls.count;
  APPEND(p->function->calls, (Call){0});
  Call *call = &p->function->calls.items[in->offset];
  if (accept_token(p, "(")) {
    call->result = read_parameter(p);
    expect_token(p, ")");
    expect_token(p, ",");
  }
  Token name = next_token(p);
  call->callee = find_function(p->module, name);
  if (!call->callee)
    refuse(p, "unknown function '%.*s'", name.length, name.text);
  if (!accept_token(p, ","))
    return;
  expect_token(p, "(");
  if (accept_token(p, ")"))
    return;
  do
    APPEND(call->arguments, read_parameter(p));
  while (accept_token(p, ","));
  expect_token(p, ")");
}

static void read_jump_target(Parser *p) {
  APPEND(p->jumps, (Label){next_token(p), p->function->code.count});
}

void append_branch(Parser *p, Instruction in) {
  read_jump_target(p);
  APPEND(p->function->code, in);
}

static void decode_branch(Parser *p, Instruction *in) {
  if (in->opcode == BRANCH_TABLE) {
    take_modifier(p, "idx");
    in->slots[0] = read_value(p);
    expect_token(p, ",");
  }
  read_jump_target(p);
}

static void decode_fence(Parser *p, UNUSED Instruction *in) {
  skip_hints(p);
}

static const struct {
  const char *name;
  Opcode opcode;
  void (*decode)(Parser *, Instruction *);
} decoders[] = {
    {"ld", LOAD, decode_access},
    {"st", STORE, decode_access},
    {"atom", ATOMIC, decode_atomic},
    {"red", ATOMIC, decode_atomic},
    {"cvta", COMPUTE, decode_address_conversion},
    {"cp", COPY_ASYNC, decode_copy},
    {"bar", BARRIER, decode_barrier},
    {"barrier", BARRIER, decode_barrier},
    {"shfl", SHUFFLE, decode_shuffle},
    {"membar", NOTHING, decode_fence},
    {"fence", NOTHING, decode_fence},
    {"bra", BRANCH, decode_branch},
    {"brx", BRANCH_TABLE, decode_branch},
    {"call", CALL, decode_call},
    {"ret", RETURN},
    {"exit", EXIT},
    {"trap", TRAP},
};

void decode_instruction(Parser *p) {
  Instruction in = {.guard = ONE, .line = p->line};
  if (accept_token(p, "@")) {
    in.guard_negated = accept_token(p, "!");
    in.guard = read_value(p);
  }
  Token name = split_mnemonic(p, next_token(p));
  if (take_choice(p, "approx ftz full") >= 0)
    refuse(p, "the numerics contract forbids '%.*s'", p->mnemonic.length, p->mnemonic.text);
  size_t found = 0;
  while (found < COUNT(decoders) && !token_is(name, decoders[found].name))
    found++;
  if (found == COUNT(decoders)) {
    decode_arithmetic(p, name, &in);
  } else {
    in.opcode = decoders[found].opcode;
    if (decoders[found].decode)
      decoders[found].decode(p, &in);
    if (in.opcode >= BRANCH && in.opcode <= RETURN)
      take_modifier(p, "uni");
  }
  if (p->modifier_count)
    refuse_instruction(p);
  expect_token(p, ";");
  APPEND(p->function->code, in);
}
