// Decodes the instructions that compute one register from others.
#include "operations.h"
#include "parser.h"

#define KIND(kind) (1 << (kind))
enum {
  LOGIC = KIND(BITS) | KIND(PREDICATE),
  INTEGERS = KIND(UNSIGNED) | KIND(SIGNED),
  WIDE_FLOATS = KIND(F64) | KIND(F32),
  FLOATS = WIDE_FLOATS | KIND(F16) | KIND(BF16),
  ALL = KIND(BITS) | INTEGERS | FLOATS,
};

typedef struct {
  const char *name;
  const char *modifier; ///< The instruction must have it.
  int kinds, arguments;
  Operation *operation;
} Form;

static const Form forms[] = {
    {"add", NULL, INTEGERS, 2, integer_add},
    {"sub", NULL, INTEGERS, 2, integer_subtract},
    {"mul", "lo", INTEGERS, 2, multiply_low},
    {"mul", "hi", INTEGERS, 2, multiply_high},
    {"mul", "wide", INTEGERS, 2, multiply_wide},
    {"mad", "lo", INTEGERS, 3, multiply_low},
    {"mad", "hi", INTEGERS, 3, multiply_high},
    {"mad", "wide", INTEGERS, 3, multiply_wide},
    {"div", NULL, INTEGERS, 2, integer_divide},
    {"rem", NULL, INTEGERS, 2, integer_remainder},
    {"neg", NULL, KIND(SIGNED), 1, integer_negate},
    {"abs", NULL, KIND(SIGNED), 1, integer_absolute},
    {"min", NULL, INTEGERS, 2, integer_minimum},
    {"max", NULL, INTEGERS, 2, integer_maximum},
    {"and", NULL, LOGIC, 2, bit_and},
    {"or", NULL, LOGIC, 2, bit_or},
    {"xor", NULL, LOGIC, 2, bit_xor},
    {"not", NULL, LOGIC, 1, bit_not},
    {"shl", NULL, KIND(BITS), 2, shift_left},
    {"shr", NULL, KIND(BITS) | INTEGERS, 2, shift_right},
    {"shf", "l", KIND(BITS), 3, funnel_left},
    {"shf", "r", KIND(BITS), 3, funnel_right},
    {"bfe", NULL, INTEGERS, 3, extract_field},
    {"bfi", NULL, KIND(BITS), 4, insert_field},
    {"prmt", NULL, KIND(BITS), 3, permute_bytes},
    {"clz", NULL, KIND(BITS), 1, leading_zeros},
    {"popc", NULL, KIND(BITS), 1, count_ones},
    {"brev", NULL, KIND(BITS), 1, reverse_bits},
    {"selp", NULL, ALL, 3, choose},
    {"add", "rn", FLOATS, 2, float_add},
    {"sub", "rn", FLOATS, 2, float_subtract},
    {"mul", "rn", FLOATS, 2, float_multiply},
    {"fma", "rn", FLOATS, 3, float_fma},
    {"div", "rn", WIDE_FLOATS, 2, float_divide},
    {"rcp", "rn", WIDE_FLOATS, 1, float_reciprocal},
    {"sqrt", "rn", WIDE_FLOATS, 1, float_root},
    {"neg", NULL, FLOATS, 1, float_negate},
    {"abs", NULL, FLOATS, 1, float_absolute},
    {"min", NULL, FLOATS, 2, float_minimum},
    {"max", NULL, FLOATS, 2, float_maximum},
    {"copysign", NULL, WIDE_FLOATS, 2, float_copy_sign},
};

static void read_arguments(Parser *p, Instruction *in, int count) {
  for (int i = 1; i <= 4; i++) {
    if (i <= count)
      expect_token(p, ",");
    in->slots[i] = i <= count ? read_value(p) : ZERO;
  }
  in->count = count;
}

static const Form *find_form(Parser *p, Token name, Type type) {
  bool lacks_rounding = false;
  for (const Form *form = forms; form < forms + COUNT(forms); form++) {
    if (!(form->kinds & KIND(type.kind)) || !token_is(name, form->name))
      continue;
    if (!form->modifier || take_modifier(p, form->modifier))
      return form;
    lacks_rounding = is_float(type);
  }
  if (lacks_rounding)
    refuse(p, "the numerics contract forbids '%.*s', which lacks .rn", p->mnemonic.length,
           p->mnemonic.text);
  refuse_instruction(p);
}

/// In `add.rn.f32.bf16` and its like, every argument but the last has the narrow type.
static void widen_arguments(Parser *p, Instruction *in) {
  int choice = take_choice(p, "f16 bf16");
  if (choice < 0)
    return;
  require_target(p, 100);
  for (int i = 1; i < in->count; i++) {
    Instruction widen = {
        COMPUTE,         .type = in->type,           .source_type = {choice ? BF16 : F16, 16, 1},
        .guard = ONE,    .operation = float_convert, .slots = {new_slots(p, 1), in->slots[i]},
        .line = in->line};
    APPEND(p->function->code, widen);
    in->slots[i] = widen.slots[0];
  }
}

static void decode_form(Parser *p, Token name, Instruction *in) {
  const Form *form = find_form(p, name, in->type);
  Operation *operation = form->operation;
  Kind kind = in->type.kind;
  bool is_extreme = token_is(name, "min") || token_is(name, "max");
  if (is_extreme && is_float(in->type) && kind != F64 && take_modifier(p, "NaN"))
    in->flags |= KEEP_NAN;
  if (((is_extreme && kind == SIGNED) || (operation == float_fma && in->type.bits == 16)) &&
      take_modifier(p, "relu"))
    in->flags |= RELU;
  if (token_is(name, "shf") && !take_modifier(p, "wrap")) {
    if (!take_modifier(p, "clamp"))
      refuse_instruction(p);
    in->flags |= SATURATE;
  }
  if ((kind == BF16 && form->modifier && operation != float_fma) ||
      (in->type.lanes == 2 && !is_float(in->type)))
    require_target(p, 90);
  if (kind == F32 && in->type.lanes == 2)
    require_target(p, 100);
  in->lane_operation = operation;
  in->operation = in->type.lanes == 2 ? each_lane : operation;
  in->slots[0] = read_result(p);
  read_arguments(p, in, form->arguments);
  if (is_extreme && kind == F32 && accept_token(p, ",")) {
    require_target(p, 100);
    in->slots[++in->count] = read_value(p);
  }
  if (kind == F32 &&
      (in->operation == float_add || in->operation == float_subtract || in->operation == float_fma))
    widen_arguments(p, in);
}

static OPERATION(compare_upper_lane) {
  return float_compare(in, a >> 16, b >> 16, 0, 0);
}

static void decode_comparison(Parser *p, Instruction *in) {
  // Each name stands at the place that its set of outcomes gives, counting from one.
  int choice =
      take_choice(p, is_float(in->type) ? "lt eq le gt ne ge num nan ltu equ leu gtu neu geu"
                                        : "lt eq le gt ne ge");
  if (choice < 0 && in->type.kind == UNSIGNED)
    choice = take_choice(p, "lo eq ls hi ne hs");
  if (choice < 0 || (in->type.lanes == 2 && in->type.kind != F16 && in->type.kind != BF16))
    refuse_instruction(p);
  if (in->type.kind == BF16)
    require_target(p, 90);
  in->mode = choice + 1;
  in->operation = is_float(in->type) ? float_compare : integer_compare;
  in->slots[0] = read_result(p);
  Slot upper_result = SINK;
  if (in->type.lanes == 2) {
    expect_token(p, "|");
    upper_result = read_result(p);
  }
  read_arguments(p, in, 2);
  if (upper_result != SINK) {
    Instruction upper = *in;
    upper.operation = compare_upper_lane;
    upper.slots[0] = upper_result;
    APPEND(p->function->code, upper);
  }
}

static void decode_conversion(Parser *p, Instruction *in) {
  Type to = in->type, from = in->source_type = take_type(p);
  int rounding = take_choice(p, "rn rz rm rp rni rzi rmi rpi");
  bool is_integral = rounding >= 4, is_pair = to.lanes == 2 && from.lanes == 1;
  in->mode = rounding < 0 ? TO_NEAREST : rounding % 4;
  if ((is_float(from) || !is_float(to)) && take_modifier(p, "sat"))
    in->flags |= SATURATE;
  bool is_valid = to.lanes == 1 && from.lanes == 1;
  if (!is_float(from)) {
    in->operation = is_float(to) ? float_from_integer : integer_convert;
    is_valid &= is_float(to) ? rounding >= 0 && !is_integral : rounding < 0;
  } else if (!is_float(to)) {
    in->operation = float_to_integer;
    is_valid &= is_integral;
  } else {
    in->operation = is_pair         ? float_pair_from_f32
                    : to.lanes == 2 ? float_pair_convert
                                    : float_convert;
    in->flags |= (is_integral ? TO_INTEGRAL : 0) | (take_modifier(p, "relu") ? RELU : 0) |
                 (take_modifier(p, "satfinite") ? FINITE : 0);
    is_valid = (is_pair ? from.kind == F32 : to.lanes == from.lanes) &&
               (to.bits >= from.bits || rounding >= 0) && (!is_integral || to.kind == from.kind) &&
               (to.bits > 8 || (in->flags & FINITE && rounding == TO_NEAREST));
  }
  if (!is_valid)
    refuse_instruction(p);
  if (to.kind >= E4M3 || from.kind >= E4M3)
    require_target(p, 89);
  if ((to.kind == E2M1 || from.kind == E2M1) && (p->target < 100 || !p->target_is_specific))
    refuse(p, "'%.*s' needs a target such as sm_100f", p->mnemonic.length, p->mnemonic.text);
  in->slots[0] = read_result(p);
  read_arguments(p, in, is_pair ? 2 : 1);
}

/// Reads the rest of `{a, b}` or `{a, b, c, d}`.
static void read_parts(Parser *p, Instruction *in, Slot (*read_part)(Parser *)) {
  do
    in->slots[++in->count] = read_part(p);
  while (in->count < 4 && accept_token(p, ","));
  expect_token(p, "}");
  if ((in->count != 2 && in->count != 4) || in->type.bits < 8 * in->count)
    refuse_instruction(p);
}

static void decode_move(Parser *p, Instruction *in) {
  bool unpacks = accept_token(p, "{");
  if (unpacks)
    read_parts(p, in, read_result);
  else
    in->slots[0] = read_result(p);
  expect_token(p, ",");
  if (unpacks) {
    in->opcode = UNPACK;
    in->slots[0] = read_value(p);
  } else if (accept_token(p, "{")) {
    in->operation = pack;
    read_parts(p, in, read_value);
  } else {
    in->operation = move;
    in->slots[1] = read_value(p);
  }
}

void decode_arithmetic(Parser *p, Token name, Instruction *in) {
  in->opcode = COMPUTE;
  in->type = take_type(p);
  if (token_is(name, "mov"))
    decode_move(p, in);
  else if (token_is(name, "cvt"))
    decode_conversion(p, in);
  else if (token_is(name, "setp"))
    decode_comparison(p, in);
  else
    decode_form(p, name, in);
}
