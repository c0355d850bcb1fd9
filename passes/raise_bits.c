// The native functions of raise_bits.pdll, and the recognition of decoders.
#include "dialect/constant.h"
#include "dialect/reference.h"
#include "passes/match.h"
#include "runtime/status.h"

#include <math.h>
#include <string.h>

extern const char qopt_raise_bits_pdl[];

static const qopt_format sub_byte_floats[] = {QOPT_E2M1, QOPT_E2M3, QOPT_E3M2};

static qopt_format format_with_max(MlirAttribute max) {
  for (int i = 0; i < QOPT_COUNT(sub_byte_floats); i++)
    if (qopt_format_describe(sub_byte_floats[i])->max == qopt_as_real(max, 0))
      return sub_byte_floats[i];
  return QOPT_FORMAT_NONE;
}

/// The 4-bit values that `bytes` holds one to a byte; null if it is not known to.
static MlirValue nibbles_of(MlirValue bytes) {
  MlirValue nibbles = qopt_widened_from(qopt_skip_reshapes(bytes));
  return qopt_present(nibbles) && qopt_format_of(nibbles) == QOPT_U4 ? nibbles : QOPT_NO_VALUE;
}

static bool encodes_a_format(qopt_match *m) {
  qopt_format format = format_with_max(qopt_attr_arg(m, 0));
  if (!format)
    return false;
  const qopt_format_info *info = qopt_format_describe(format);
  int dropped = 23 - info->mantissa_bits, sign_bit = 1 << (info->bits - 1);
  double magic = ldexp(1, 1 - info->bias + dropped);
  double expected[] = {info->max,    ldexp(1, 1 - info->bias),
                       magic,        (double)qopt_format_encode(QOPT_F32, magic, false),
                       dropped,      ldexp(info->bias - 127, 23) + ldexp(1, dropped - 1) - 1,
                       sign_bit - 1, 32 - info->bits,
                       sign_bit};
  for (int i = 0; i < QOPT_COUNT(expected); i++)
    if (qopt_as_real(qopt_attr_arg(m, i), NAN) != expected[i])
      return false;
  return true;
}

static bool are_pairs_of_nibbles(qopt_match *m) {
  MlirOperation even = qopt_op_arg(m, 0), odd = qopt_op_arg(m, 1);
  if (qopt_kind(even) != QOPT_OP_SLICE || qopt_kind(odd) != QOPT_OP_SLICE)
    return false;
  qopt_shape all = qopt_shape_of(qopt_operand(even, 0));
  return qopt_present(nibbles_of(qopt_operand(even, 0))) && qopt_axis_of(even) == all.rank - 1 &&
         qopt_axis_of(odd) == all.rank - 1 &&
         qopt_dim_mul(qopt_last_dim(qopt_shape_of(qopt_result(even))), 2) == qopt_last_dim(all);
}

static bool interleaves(qopt_match *m) {
  MlirOperation concat = qopt_op_arg(m, 0);
  if (qopt_kind(concat) != QOPT_OP_CONCAT || qopt_num_operands(concat) != 2)
    return false;
  qopt_shape shape = qopt_shape_of(qopt_result(concat));
  return qopt_axis_of(concat) == shape.rank - 1 && qopt_last_dim(shape) == 2;
}

static MlirValue encode(qopt_match *m) {
  qopt_builder *b = &m->b;
  qopt_format format = format_with_max(qopt_attr_arg(m, 1));
  MlirValue codes = qopt_cast_with(b, qopt_value_arg(m, 0), format, true, true);
  return qopt_cast(b, qopt_bitcast(b, codes, qopt_format_bits(format) == 4 ? QOPT_U4 : QOPT_U8),
                   QOPT_U8);
}

static MlirValue pack_nibbles(qopt_match *m) {
  MlirValue bytes = qopt_operand(qopt_op_arg(m, 0), 0);
  return qopt_bitcast(&m->b, qopt_reshape(&m->b, nibbles_of(bytes), qopt_shape_of(bytes)), QOPT_U8);
}

static MlirValue unpack_nibbles(qopt_match *m) {
  qopt_builder *b = &m->b;
  MlirValue bytes = qopt_value_arg(m, 0);
  if (qopt_shape_of(bytes).rank == 0)
    bytes = qopt_reshape(b, bytes, (qopt_shape){1, {1}});
  return qopt_reshape(b, qopt_cast(b, qopt_bitcast(b, bytes, QOPT_U4), QOPT_U8),
                      qopt_shape_of(qopt_result(qopt_op_arg(m, 1))));
}

// ---- Decoders ----
// A function of one byte has only 256 cases, so it is recognised by trying them all.

enum { MAX_DECODER_OPS = 128, MIN_DECODER_OPS = 5 };

typedef struct decoder {
  MlirValue input;
  int count;
  MlirOperation ops[MAX_DECODER_OPS]; ///< Operands first.
} decoder;

static int position_in(const decoder *d, MlirValue value) {
  int i = 0;
  while (i < d->count && !qopt_same(qopt_result(d->ops[i]), value))
    i++;
  return i;
}

/// Gathers the elementwise ops behind `value`, if they read just one tensor of bytes or nibbles.
static bool trace(decoder *d, MlirValue value, int depth) {
  if (position_in(d, value) < d->count)
    return true;
  MlirOperation op = qopt_producer(value);
  qopt_format format = qopt_format_of(value);
  bool is_step = qopt_class(op) == QOPT_CLASS_ELEMENTWISE
                     ? !(qopt_kind(op) == QOPT_OP_BITCAST && qopt_format_bits(format) <= 8)
                     : qopt_kind(op) == QOPT_OP_SPLAT && qopt_match_splat(value, &(double){0});
  if (!is_step) {
    bool is_input = (format == QOPT_U8 || format == QOPT_U4) &&
                    (!qopt_present(d->input) || qopt_same(d->input, value));
    d->input = value;
    return is_input;
  }
  for (int i = 0; i < qopt_num_operands(op); i++)
    if (depth == MAX_DECODER_OPS || !trace(d, qopt_operand(op, i), depth + 1))
      return false;
  if (d->count == MAX_DECODER_OPS)
    return false;
  d->ops[d->count++] = op;
  return true;
}

static double run_decoder(const decoder *d, uint64_t input) {
  uint64_t results[MAX_DECODER_OPS + 1] = {0};
  results[d->count] = input;
  for (int i = 0; i < d->count; i++) {
    uint64_t codes[3] = {0};
    for (int k = 0; k < qopt_num_operands(d->ops[i]); k++)
      codes[k] = results[position_in(d, qopt_operand(d->ops[i], k))];
    qopt_op_kind kind = qopt_kind(d->ops[i]);
    results[i] = kind == QOPT_OP_SPLAT     ? qopt_splat_code(d->ops[i])
                 : kind == QOPT_OP_BITCAST ? codes[0]
                                           : qopt_evaluate_element(d->ops[i], codes);
  }
  return qopt_format_decode(QOPT_F32, results[d->count - 1]);
}

static bool decodes(const decoder *d, qopt_format format) {
  for (int code = (1 << qopt_format_bits(format)) - 1; code >= 0; code--) {
    double found = run_decoder(d, code), expected = qopt_format_decode(format, code);
    if (isnan(expected) ? !isnan(found)
                        : found != expected || !signbit(found) != !signbit(expected))
      return false;
  }
  return true;
}

/// The decoder's answer for a byte above 63 is nothing in particular, so it has to be ruled out.
static bool holds_six_bits(qopt_context *context, MlirOperation root, MlirValue bytes) {
  MlirOperation reread = qopt_produced_by(bytes, QOPT_OP_BITCAST);
  if (qopt_present(reread) && qopt_format_bits(qopt_format_of(qopt_operand(reread, 0))) == 6)
    return true;
  const uint8_t *data = qopt_known_data(context, bytes);
  if (!data)
    return qopt_note_declined(context, "raise-decoder", root,
                              "the bytes are not known to be 6-bit codes");
  for (int64_t i = 0, count = qopt_count_of(bytes); i < count; i++)
    if (data[i] >= 64)
      return qopt_note_declined(context, "raise-decoder", root,
                                "byte %lld is %d, which is no 6-bit code", (long long)i, data[i]);
  return true;
}

static MlirValue raise_decoder(qopt_builder *b, MlirOperation op) {
  static const qopt_format formats[] = {QOPT_E2M1, QOPT_E8M0, QOPT_E2M3, QOPT_E3M2};
  qopt_op_kind kind = qopt_kind(op);
  if ((kind != QOPT_OP_BITCAST && kind != QOPT_OP_SELECT) ||
      qopt_format_of(qopt_result(op)) != QOPT_F32)
    return QOPT_NO_VALUE;
  decoder d = {0};
  if (!trace(&d, qopt_result(op), 0) || !qopt_present(d.input) || d.count < MIN_DECODER_OPS)
    return QOPT_NO_VALUE;
  for (int i = 0; i < QOPT_COUNT(formats); i++) {
    int bits = qopt_format_bits(formats[i]);
    if ((bits == 4) == (qopt_format_of(d.input) == QOPT_U4) && decodes(&d, formats[i]) &&
        (bits != 6 || holds_six_bits(b->context, op, d.input)))
      return qopt_cast(b, qopt_bitcast(b, d.input, formats[i]), QOPT_F32);
  }
  return QOPT_NO_VALUE;
}

const qopt_patterns qopt_raise_bit_patterns = {
    qopt_raise_bits_pdl,
    (const qopt_native[]){{"EncodesAFormat", encodes_a_format},
                          {"ArePairsOfNibbles", are_pairs_of_nibbles},
                          {"Interleaves", interleaves},
                          {"Encode", .rewrite = encode},
                          {"PackNibbles", .rewrite = pack_nibbles},
                          {"UnpackNibbles", .rewrite = unpack_nibbles},
                          {NULL}},
    (const qopt_rule[]){{"raise-decoder", raise_decoder}, {NULL}}};
