// Reads the structure of a PTX module: its target, variables, functions, scopes and labels.
#include "parser.h"

typedef struct {
  Token name;
  size_t element_bytes, bytes, alignment;
} Declaration;

static void read_target(Parser *p) {
  Token name = next_token(p);
  char *suffix = NULL;
  if (strncmp(name.text, "sm_", 3) == 0)
    p->target = (int)strtol(name.text + 3, &suffix, 10);
  if (!suffix || p->target <= 0)
    refuse(p, "unknown target '%.*s'", name.length, name.text);
  p->target_is_specific = *suffix == 'a' || *suffix == 'f';
  if (p->capability < p->target || (*suffix == 'a' && p->capability != p->target) ||
      (*suffix == 'f' && p->capability / 10 != p->target / 10))
    refuse(p, "a device of capability %d.%d cannot run the target %.*s", p->capability / 10,
           p->capability % 10, name.length, name.text);
}

static size_t read_type_bytes(Parser *p) {
  Token name = next_token(p);
  Type type;
  if (*name.text != '.' || !find_type((Token){name.text + 1, name.length - 1}, &type))
    refuse(p, "unknown type '%.*s'", name.length, name.text);
  return (type.bits * type.lanes + 7) / 8;
}

/// Reads what follows the state space in `.shared .align 4 .b8 name[16]`.
static Declaration read_declaration(Parser *p) {
  Declaration declared = {0};
  if (accept_token(p, ".align"))
    declared.alignment = read_number(p);
  declared.bytes = declared.element_bytes = read_type_bytes(p);
  if (!declared.alignment)
    declared.alignment = declared.bytes;
  if (accept_token(p, ".ptr")) {
    accept_token(p, ".global");
    if (accept_token(p, ".align"))
      read_number(p);
  }
  declared.name = next_token(p);
  if (accept_token(p, "[")) {
    declared.bytes *= at_number(p) ? read_number(p) : 0;
    expect_token(p, "]");
  }
  if (declared.bytes > UINT32_MAX || declared.alignment > 4096)
    refuse(p, "'%.*s' is too large", declared.name.length, declared.name.text);
  return declared;
}

static void read_initializer(Parser *p, Declaration declared, uint8_t *data) {
  bool braced = accept_token(p, "{");
  size_t offset = 0;
  do {
    uint64_t value = read_number(p);
    if (offset >= declared.bytes)
      refuse(p, "'%.*s' has too many values", declared.name.length, declared.name.text);
    memcpy(data + offset, &value, declared.element_bytes);
    offset += declared.element_bytes;
  } while (braced && accept_token(p, ","));
  if (braced)
    expect_token(p, "}");
}

static void read_variable(Parser *p, Space space, bool external) {
  Declaration declared = read_declaration(p);
  size_t index = p->module->variables.count;
  Variable variable = {space, .bytes = declared.bytes, .dynamic = external};
  if (external && space != SHARED)
    refuse(p, "'%.*s' is not defined", declared.name.length, declared.name.text);
  if (space != GLOBAL &&
      (declared.bytes > 1 << (WINDOW_BITS - 1) || index + 1 >= 1 << (32 - WINDOW_BITS)))
    refuse(p, "there is no room for '%.*s'", declared.name.length, declared.name.text);
  // A variable is aligned as it declares and no better, so that an access which needs more fails.
  // Dynamic shared memory always has 16 bytes' alignment.
  size_t skew = external && declared.alignment < 16 ? 16 : declared.alignment;
  variable.address = ((index + 1) << WINDOW_BITS) + skew;
  if (space == GLOBAL || space == CONSTANT)
    variable.data = zeroed(declared.bytes + declared.alignment, 1);
  size_t padding = space == GLOBAL ? -(uintptr_t)variable.data % declared.alignment : 0;
  if (space == GLOBAL)
    variable.address = (uintptr_t)variable.data + padding;
  APPEND(p->module->variables, variable);
  APPEND(p->symbols, (Symbol){declared.name, VARIABLE_SYMBOL, index, declared.bytes});
  if (variable.data && accept_token(p, "="))
    read_initializer(p, declared, variable.data + padding);
  expect_token(p, ";");
}

static Parameter declare_parameter(Parser *p, Declaration declared) {
  // An even slot keeps the parameter's address aligned for a 16-byte access.
  new_slots(p, p->function->slot_count % 2);
  Slot slot = new_slots(p, (declared.bytes + 7) / 8);
  APPEND(p->symbols, (Symbol){declared.name, PARAMETER_SYMBOL, slot, declared.bytes});
  return (Parameter){slot, declared.bytes};
}

static void read_registers(Parser *p) {
  size_t bytes = read_type_bytes(p);
  do {
    Symbol symbol = {next_token(p), REGISTER_SYMBOL, .bytes = bytes};
    if (accept_token(p, "<")) {
      symbol.range = read_number(p);
      expect_token(p, ">");
    }
    symbol.index = new_slots(p, symbol.range ? symbol.range : 1);
    APPEND(p->symbols, symbol);
  } while (accept_token(p, ","));
  expect_token(p, ";");
}

static void skip_pragma(Parser *p) {
  next_token(p);
  expect_token(p, ";");
}

/// A list of targets becomes a run of branches, which the code before it jumps over.
static void read_label(Parser *p) {
  Function *function = p->function;
  Label label = {next_token(p), function->code.count};
  expect_token(p, ":");
  if (accept_token(p, ".branchtargets")) {
    Instruction branch = {BRANCH, .guard = ONE, .line = p->line};
    APPEND(function->code, branch);
    do {
      append_branch(p, branch);
      label.table_size++;
    } while (accept_token(p, ","));
    expect_token(p, ";");
    function->code.items[label.instruction++].offset = (int64_t)function->code.count;
  }
  APPEND(p->labels, label);
}

static void read_scope(Parser *p, int depth) {
  if (depth > 100)
    refuse(p, "scopes are nested too deeply");
  size_t outer_symbols = p->symbols.count;
  while (!accept_token(p, "}")) {
    if (accept_token(p, "{")) {
      read_scope(p, depth + 1);
    } else if (accept_token(p, ".reg")) {
      read_registers(p);
    } else if (accept_token(p, ".param")) {
      declare_parameter(p, read_declaration(p));
      expect_token(p, ";");
    } else if (accept_token(p, ".local")) {
      read_variable(p, LOCAL, false);
    } else if (accept_token(p, ".shared")) {
      read_variable(p, SHARED, false);
    } else if (accept_token(p, ".pragma")) {
      skip_pragma(p);
    } else if (*p->rest == ':') {
      read_label(p);
    } else {
      decode_instruction(p);
    }
  }
  p->symbols.count = outer_symbols;
}

static void resolve_jumps(Parser *p) {
  for (size_t i = 0; i < p->jumps.count; i++) {
    Label jump = p->jumps.items[i];
    Instruction *in = &p->function->code.items[jump.instruction];
    size_t found = 0;
    while (found < p->labels.count && !same_token(p->labels.items[found].name, jump.name))
      found++;
    if (found == p->labels.count) {
      p->previous_line = in->line;
      refuse(p, "unknown label '%.*s'", jump.name.length, jump.name.text);
    }
    in->offset = (int64_t)p->labels.items[found].instruction;
    in->slots[1] = p->labels.items[found].table_size;
  }
}

static void read_kernel_limits(Parser *p) {
  for (;;) {
    bool required = accept_token(p, ".reqntid");
    if (required || accept_token(p, ".maxntid")) {
      uint64_t threads = read_number(p);
      while (accept_token(p, ","))
        threads *= read_number(p);
      *(required ? &p->function->required_threads : &p->function->max_threads) = threads;
    } else if (accept_token(p, ".minnctapersm") || accept_token(p, ".maxnreg")) {
      read_number(p);
    } else if (accept_token(p, ".pragma")) {
      skip_pragma(p);
    } else if (!accept_token(p, ".noreturn")) {
      return;
    }
  }
}

/// A definition takes over the function that an earlier declaration made.
static Function *start_function(Parser *p, Token name, bool is_kernel) {
  Function *function = find_function(p->module, name);
  if (!function) {
    function = zeroed(1, sizeof *function);
    function->name = allocated(strndup(name.text, name.length));
    function->index = p->module->functions.count;
    APPEND(p->module->functions, function);
  }
  if (function->is_defined)
    refuse(p, "%s is defined twice", function->name);
  function->is_kernel = is_kernel;
  function->slot_count = FIXED_SLOTS;
  function->dynamic_shared_limit = -1;
  function->parameters.count = p->labels.count = p->jumps.count = 0;
  p->barriers = 0;
  return function;
}

static void read_function(Parser *p, bool is_kernel) {
  if (!p->target)
    refuse(p, "the module has no .target");
  size_t outer_symbols = p->symbols.count;
  Declaration result = {0};
  if (accept_token(p, "(")) {
    expect_token(p, ".param");
    result = read_declaration(p);
    expect_token(p, ")");
  }
  Function *function = p->function = start_function(p, next_token(p), is_kernel);
  if (result.bytes)
    function->result = declare_parameter(p, result);
  if (accept_token(p, "(") && !accept_token(p, ")")) {
    do {
      expect_token(p, ".param");
      APPEND(function->parameters, declare_parameter(p, read_declaration(p)));
    } while (accept_token(p, ","));
    expect_token(p, ")");
  }
  read_kernel_limits(p);
  if (!accept_token(p, ";")) {
    expect_token(p, "{");
    read_scope(p, 0);
    APPEND(function->code, (Instruction){RETURN, .guard = ONE, .line = p->previous_line});
    resolve_jumps(p);
    function->is_defined = true;
  }
  p->symbols.count = outer_symbols;
}

static void check_call(Parser *p, const Call *call) {
  const Function *callee = call->callee;
  if (!callee->is_defined && !(is_assertion(callee) && call->arguments.count == 5))
    refuse(p, "the function %s is not defined", callee->name);
  bool matches = !callee->is_kernel && call->result.bytes == callee->result.bytes &&
                 call->arguments.count == callee->parameters.count;
  for (size_t i = 0; matches && i < call->arguments.count; i++)
    matches = call->arguments.items[i].bytes == callee->parameters.items[i].bytes;
  if (!matches)
    refuse(p, "the call does not match the declaration of %s", callee->name);
}

static void check_calls(Parser *p, const Function *function) {
  for (size_t i = 0; i < function->code.count; i++) {
    const Instruction *in = &function->code.items[i];
    p->previous_line = in->line;
    if (in->opcode == CALL)
      check_call(p, &function->calls.items[in->offset]);
  }
}

static void read_module(Parser *p) {
  next_token(p);
  expect_token(p, ".version");
  next_token(p);
  while (p->token.length) {
    Token directive = next_token(p);
    bool external = token_is(directive, ".extern");
    if (external || token_is(directive, ".visible") || token_is(directive, ".weak"))
      directive = next_token(p);
    if (token_is(directive, ".target"))
      read_target(p);
    else if (token_is(directive, ".address_size"))
      expect_token(p, "64");
    else if (token_is(directive, ".entry") || token_is(directive, ".func"))
      read_function(p, token_is(directive, ".entry"));
    else if (token_is(directive, ".global"))
      read_variable(p, GLOBAL, external);
    else if (token_is(directive, ".const"))
      read_variable(p, CONSTANT, external);
    else if (token_is(directive, ".shared"))
      read_variable(p, SHARED, external);
    else if (token_is(directive, ".pragma"))
      skip_pragma(p);
    else
      refuse(p, "unknown directive '%.*s'", directive.length, directive.text);
  }
  for (size_t i = 0; i < p->module->functions.count; i++)
    check_calls(p, p->module->functions.items[i]);
}

static bool try_reading(Parser *p) {
  if (setjmp(p->failure))
    return false;
  read_module(p);
  return true;
}

Module *module_create(const char *text, int capability, Sabotage sabotage, char *message) {
  Parser p = {.rest = text,
              .line = 1,
              .message = message,
              .capability = capability,
              .sabotage = sabotage,
              .module = zeroed(1, sizeof(Module))};
  bool is_valid = try_reading(&p);
  free(p.symbols.items);
  free(p.labels.items);
  free(p.jumps.items);
  if (is_valid)
    return p.module;
  module_destroy(p.module);
  return NULL;
}

void module_destroy(Module *module) {
  for (size_t i = 0; i < module->functions.count; i++) {
    Function *function = module->functions.items[i];
    for (size_t call = 0; call < function->calls.count; call++)
      free(function->calls.items[call].arguments.items);
    free(function->name);
    free(function->parameters.items);
    free(function->code.items);
    free(function->constants.items);
    free(function->calls.items);
    free(function->variables.items);
    free(function);
  }
  for (size_t i = 0; i < module->variables.count; i++)
    free(module->variables.items[i].data);
  free(module->functions.items);
  free(module->variables.items);
  free(module);
}
