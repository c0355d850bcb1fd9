// Resolves operands to slots of the function's frame.
#include "parser.h"

#include <ctype.h>

enum { MAX_SLOTS = 1 << 22 };

Slot new_slots(Parser *p, size_t count) {
  Slot first = p->function->slot_count;
  if (count > MAX_SLOTS - first)
    refuse(p, "%s has too many registers", p->function->name);
  p->function->slot_count += count;
  return first;
}

Slot constant_slot(Parser *p, uint64_t value) {
  Function *function = p->function;
  for (size_t i = 0; i < function->constants.count; i++)
    if (function->constants.items[i].value == value)
      return function->constants.items[i].slot;
  Slot slot = new_slots(p, 1);
  APPEND(function->constants, (Constant){slot, value});
  return slot;
}

Function *find_function(const Module *module, Token name) {
  for (size_t i = 0; i < module->functions.count; i++)
    if (token_is(name, module->functions.items[i]->name))
      return module->functions.items[i];
  return NULL;
}

static Symbol read_symbol(Parser *p) {
  static const struct {
    const char *name;
    Slot slot;
  } specials[] = {{"%tid.x", THREAD_INDEX},
                  {"%laneid", LANE_INDEX},
                  {"%ctaid.x", BLOCK_INDEX},
                  {"%ntid.x", BLOCK_SIZE},
                  {"%nctaid.x", GRID_SIZE}};
  Token name = next_token(p), stem = name;
  while (stem.length && isdigit((unsigned char)stem.text[stem.length - 1]))
    stem.length--;
  size_t number =
      stem.length < name.length ? strtoull(name.text + stem.length, NULL, 10) : SIZE_MAX;
  for (size_t i = p->symbols.count; i--;) {
    Symbol symbol = p->symbols.items[i];
    if (!symbol.range && same_token(symbol.name, name))
      return symbol;
    if (number < symbol.range && same_token(symbol.name, stem)) {
      symbol.index += number;
      return symbol;
    }
  }
  for (size_t i = 0; i < COUNT(specials); i++)
    if (token_is(name, specials[i].name))
      return (Symbol){name, REGISTER_SYMBOL, specials[i].slot, 4};
  refuse(p, "unknown name '%.*s'", name.length, name.text);
}

Slot read_result(Parser *p) {
  if (accept_token(p, "_"))
    return SINK;
  Symbol symbol = read_symbol(p);
  if (symbol.kind != REGISTER_SYMBOL || symbol.index < FIXED_SLOTS)
    refuse(p, "'%.*s' cannot be written", symbol.name.length, symbol.name.text);
  return symbol.index;
}

/// A parameter's address is its offset in the frame.
static uint64_t address_of(Parser *p, Symbol symbol) {
  if (symbol.kind == PARAMETER_SYMBOL)
    return symbol.index * sizeof(uint64_t);
  APPEND(p->function->variables, symbol.index);
  return p->module->variables.items[symbol.index].address;
}

static uint64_t read_offset(Parser *p) {
  return accept_token(p, "+") || token_is(p->token, "-") ? read_number(p) : 0;
}

Slot read_value(Parser *p) {
  if (at_number(p))
    return constant_slot(p, read_number(p));
  Symbol symbol = read_symbol(p);
  if (symbol.kind == REGISTER_SYMBOL)
    return symbol.index;
  return constant_slot(p, address_of(p, symbol) + read_offset(p));
}

Parameter read_parameter(Parser *p) {
  Symbol symbol = read_symbol(p);
  if (symbol.kind != PARAMETER_SYMBOL)
    refuse(p, "'%.*s' is not a parameter", symbol.name.length, symbol.name.text);
  return (Parameter){symbol.index, symbol.bytes};
}

void read_address(Parser *p, Instruction *in, size_t bytes) {
  expect_token(p, "[");
  in->slots[0] = ZERO;
  if (at_number(p)) {
    in->offset = (int64_t)read_number(p);
  } else {
    Symbol base = read_symbol(p);
    uint64_t offset = read_offset(p);
    if (base.kind == PARAMETER_SYMBOL &&
        (in->mode != PARAMETER || offset > base.bytes || bytes > base.bytes - offset))
      refuse(p, "stray access to the parameter '%.*s'", base.name.length, base.name.text);
    if (base.kind == REGISTER_SYMBOL) {
      in->slots[0] = base.index;
      in->flags |= base.bytes == 4 ? SHORT_ADDRESS : 0;
    } else {
      offset += address_of(p, base);
    }
    if (base.kind == VARIABLE_SYMBOL && in->mode == GENERIC)
      offset += (uint64_t)p->module->variables.items[base.index].space << SPACE_SHIFT;
    in->offset = (int64_t)offset;
  }
  expect_token(p, "]");
}
