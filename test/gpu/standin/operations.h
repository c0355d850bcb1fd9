// What instructions compute from registers.
#pragma once

#include "program.h"

#define UNUSED __attribute__((unused))
#define OPERATION(name)                                                                            \
  uint64_t name(UNUSED const Instruction *in, UNUSED uint64_t a, UNUSED uint64_t b,                \
                UNUSED uint64_t c, UNUSED uint64_t d)

// integers.c
Operation move, choose, pack, each_lane, bit_and, bit_or, bit_xor, bit_not, shift_left, shift_right,
    funnel_left, funnel_right, extract_field, insert_field, permute_bytes, leading_zeros,
    count_ones, reverse_bits;
Operation integer_add, integer_subtract, integer_negate, integer_absolute, integer_minimum,
    integer_maximum, integer_divide, integer_remainder, multiply_low, multiply_high, multiply_wide,
    integer_compare, integer_convert, exchange, compare_and_swap, increment;

// floats.c
Operation float_add, float_subtract, float_multiply, float_fma, float_divide, float_reciprocal,
    float_root, float_negate, float_absolute, float_copy_sign, float_minimum, float_maximum,
    float_compare, float_from_integer, float_to_integer, float_convert, float_pair_from_f32,
    float_pair_convert;
