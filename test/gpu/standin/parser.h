// The state that the stages of reading PTX share.
#pragma once

#include "program.h"

#include <setjmp.h>

/// A word or a punctuation mark. It is empty at the end of the text.
typedef struct {
  const char *text;
  int length;
} Token;

typedef enum { REGISTER_SYMBOL, PARAMETER_SYMBOL, VARIABLE_SYMBOL } SymbolKind;

typedef struct {
  Token name;
  SymbolKind kind;
  size_t index; ///< A slot, or the index of a variable.
  size_t bytes;
  size_t range; ///< `%r<5>` declares a range of five registers.
} Symbol;

typedef struct {
  Token name;
  size_t instruction;
  size_t table_size; ///< The number of targets, if it labels a list of them.
} Label;

typedef struct {
  const char *rest;
  Token token;
  int line, previous_line;
  jmp_buf failure;
  char *message;

  int capability, target;
  bool target_is_specific; ///< The target ends in `a` or `f`.
  Sabotage sabotage;
  Module *module;
  LIST(Symbol) symbols; ///< The innermost scope comes last.

  Function *function;
  LIST(Label) labels, jumps;
  int barriers;

  Token mnemonic;
  Token modifiers[12]; ///< The parts of the mnemonic that decoding has not yet accounted for.
  int modifier_count;
} Parser;

// tokens.c
__attribute__((format(printf, 2, 3))) _Noreturn void refuse(Parser *p, const char *format, ...);
bool same_token(Token a, Token b);
bool token_is(Token token, const char *text);
Token next_token(Parser *p);
bool accept_token(Parser *p, const char *text);
void expect_token(Parser *p, const char *text);
bool at_number(const Parser *p);
uint64_t read_number(Parser *p);
/// Looks up a type by its name without the dot.
bool find_type(Token name, Type *type);
/// Splits a mnemonic into the parser's modifiers, and returns its first part.
Token split_mnemonic(Parser *p, Token mnemonic);
bool take_modifier(Parser *p, const char *name);
/// Takes the first of the space-separated `names` that is there, and returns its index or -1.
int take_choice(Parser *p, const char *names);
Type take_type(Parser *p);
_Noreturn void refuse_instruction(Parser *p);
void require_target(Parser *p, int target);

// operands.c
Slot new_slots(Parser *p, size_t count);
Slot constant_slot(Parser *p, uint64_t value);
Slot read_result(Parser *p);
Slot read_value(Parser *p);
Parameter read_parameter(Parser *p);
/// Reads `[base + offset]`, for an access of `bytes`, into the first slot and the offset.
void read_address(Parser *p, Instruction *in, size_t bytes);
Function *find_function(const Module *module, Token name);

// decode.c
void decode_instruction(Parser *p);
void append_branch(Parser *p, Instruction in);

// decode_arithmetic.c
void decode_arithmetic(Parser *p, Token name, Instruction *in);
