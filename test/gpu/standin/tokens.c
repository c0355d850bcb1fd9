// Splits PTX into tokens, and mnemonics into modifiers.
#include "parser.h"

#include <ctype.h>
#include <stdarg.h>

void refuse(Parser *p, const char *format, ...) {
  int used = snprintf(p->message, MESSAGE_BYTES, "PTX line %d: ", p->previous_line);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(p->message + used, MESSAGE_BYTES - used, format, arguments);
  va_end(arguments);
  longjmp(p->failure, 1);
}

bool same_token(Token a, Token b) {
  return a.length == b.length && memcmp(a.text, b.text, a.length) == 0;
}

bool token_is(Token token, const char *text) {
  return same_token(token, (Token){text, (int)strlen(text)});
}

static const char *after_blanks(Parser *p, const char *at) {
  for (;;) {
    if (isspace((unsigned char)*at)) {
      p->line += *at++ == '\n';
    } else if (at[0] == '/' && at[1] == '/') {
      at += strcspn(at, "\n");
    } else if (at[0] == '/' && at[1] == '*') {
      const char *end = strstr(at + 2, "*/");
      if (!end)
        refuse(p, "a comment does not end");
      for (; at < end + 2; at++)
        p->line += *at == '\n';
    } else {
      return at;
    }
  }
}

static const char *after_word(const char *at) {
  for (;;) {
    if (isalnum((unsigned char)*at) || *at == '_' || *at == '$' || *at == '%' || *at == '.')
      at++;
    else if (at[0] == ':' && at[1] == ':')
      at += 2;
    else
      return at;
  }
}

Token next_token(Parser *p) {
  Token taken = p->token;
  p->previous_line = p->line;
  if (taken.text && !taken.length)
    refuse(p, "the text ends early");
  const char *start = after_blanks(p, p->rest), *end = after_word(start);
  if (*start == '"') {
    end = strchr(start + 1, '"');
    if (!end++)
      refuse(p, "a string does not end");
  } else if (end == start && *start) {
    end++;
  }
  p->token = (Token){start, (int)(end - start)};
  p->rest = end;
  return taken;
}

bool accept_token(Parser *p, const char *text) {
  if (!token_is(p->token, text))
    return false;
  next_token(p);
  return true;
}

void expect_token(Parser *p, const char *text) {
  if (!accept_token(p, text))
    refuse(p, "expected '%s', found '%.*s'", text, p->token.length, p->token.text);
}

bool at_number(const Parser *p) {
  return isdigit((unsigned char)*p->token.text) || *p->token.text == '-';
}

uint64_t read_number(Parser *p) {
  bool negative = accept_token(p, "-");
  Token token = next_token(p);
  bool is_float_bits = token.length > 2 && token.text[0] == '0' && strchr("fFdD", token.text[1]);
  char *end;
  uint64_t value =
      is_float_bits ? strtoull(token.text + 2, &end, 16) : strtoull(token.text, &end, 0);
  if (end + (*end == 'U') != token.text + token.length || (negative && is_float_bits))
    refuse(p, "expected a number, found '%.*s'", token.length, token.text);
  return negative ? -value : value;
}

bool find_type(Token name, Type *type) {
  static const struct {
    const char *name;
    Type type;
  } types[] = {
      {"b32", {BITS, 32, 1}},     {"b64", {BITS, 64, 1}},      {"b16", {BITS, 16, 1}},
      {"b8", {BITS, 8, 1}},       {"u32", {UNSIGNED, 32, 1}},  {"u64", {UNSIGNED, 64, 1}},
      {"u16", {UNSIGNED, 16, 1}}, {"u8", {UNSIGNED, 8, 1}},    {"s32", {SIGNED, 32, 1}},
      {"s64", {SIGNED, 64, 1}},   {"s16", {SIGNED, 16, 1}},    {"s8", {SIGNED, 8, 1}},
      {"f32", {F32, 32, 1}},      {"f64", {F64, 64, 1}},       {"f16", {F16, 16, 1}},
      {"bf16", {BF16, 16, 1}},    {"pred", {PREDICATE, 1, 1}}, {"u16x2", {UNSIGNED, 16, 2}},
      {"s16x2", {SIGNED, 16, 2}}, {"f32x2", {F32, 32, 2}},     {"f16x2", {F16, 16, 2}},
      {"bf16x2", {BF16, 16, 2}},  {"e4m3x2", {E4M3, 8, 2}},    {"e5m2x2", {E5M2, 8, 2}},
      {"e2m1x2", {E2M1, 4, 2}},
  };
  for (size_t i = 0; i < COUNT(types); i++) {
    if (token_is(name, types[i].name)) {
      *type = types[i].type;
      return true;
    }
  }
  return false;
}

void refuse_instruction(Parser *p) {
  refuse(p, "unknown instruction '%.*s'", p->mnemonic.length, p->mnemonic.text);
}

void require_target(Parser *p, int target) {
  if (p->target < target)
    refuse(p, "'%.*s' needs sm_%d, but the target is sm_%d", p->mnemonic.length, p->mnemonic.text,
           target, p->target);
}

static Token remove_modifier(Parser *p, int index) {
  Token removed = p->modifiers[index];
  p->modifier_count--;
  memmove(p->modifiers + index, p->modifiers + index + 1,
          (p->modifier_count - index) * sizeof(Token));
  return removed;
}

Token split_mnemonic(Parser *p, Token mnemonic) {
  p->mnemonic = mnemonic;
  p->modifier_count = 0;
  for (int start = 0, end = 0; end <= mnemonic.length; end++) {
    if (end < mnemonic.length && mnemonic.text[end] != '.')
      continue;
    if (p->modifier_count == COUNT(p->modifiers))
      refuse_instruction(p);
    p->modifiers[p->modifier_count++] = (Token){mnemonic.text + start, end - start};
    start = end + 1;
  }
  return remove_modifier(p, 0);
}

int take_choice(Parser *p, const char *names) {
  for (int choice = 0; *names; choice++) {
    Token name = {names, (int)(strchrnul(names, ' ') - names)};
    for (int i = 0; i < p->modifier_count; i++) {
      if (same_token(p->modifiers[i], name)) {
        remove_modifier(p, i);
        return choice;
      }
    }
    names += name.length + (names[name.length] == ' ');
  }
  return -1;
}

bool take_modifier(Parser *p, const char *name) {
  return take_choice(p, name) >= 0;
}

Type take_type(Parser *p) {
  Type type;
  for (int i = 0; i < p->modifier_count; i++) {
    if (find_type(p->modifiers[i], &type)) {
      remove_modifier(p, i);
      return type;
    }
  }
  refuse_instruction(p);
}
