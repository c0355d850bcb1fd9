#include "runtime/descriptor.h"

#include "runtime/arch/float_mode.h"
#include "runtime/format.h"
#include "runtime/status.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "qopt.quantizer/"

/// The host's locale might write a comma in numbers. Neither call allocates for "C".
static locale_t enter_c_locale(void) {
  return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t previous) {
  locale_t used = uselocale(previous);
  if (used != previous)
    freelocale(used);
}

// ---- Printing ----

__attribute__((format(printf, 2, 3))) static void append(qopt_descriptor_text *out,
                                                         const char *format, ...) {
  size_t length = strlen(out->text);
  va_list args;
  va_start(args, format);
  vsnprintf(out->text + length, sizeof out->text - length, format, args);
  va_end(args);
}

static void print_field(qopt_descriptor_text *out, const qopt_quantizer_field *field,
                        const void *value) {
  const qopt_block *block = value;
  append(out, " %s=", field->name);
  switch (field->kind) {
  case QOPT_FIELD_BOOL:
    append(out, "%s", *(const bool *)value ? "true" : "false");
    break;
  case QOPT_FIELD_INTEGER:
    append(out, "%" PRId64, *(const int64_t *)value);
    break;
  case QOPT_FIELD_REAL:
    append(out, "%.17g", *(const double *)value);
    break;
  case QOPT_FIELD_FORMAT:
    append(out, "%s", qopt_format_name(*(const qopt_format *)value));
    break;
  case QOPT_FIELD_CHOICE:
    append(out, "%s", field->choices[*(const int *)value]);
    break;
  case QOPT_FIELD_BLOCK:
    for (int axis = 0; axis < block->rank; axis++)
      append(out, "%s%" PRId64, axis ? "x" : "", block->size[axis]);
  }
}

qopt_descriptor_text qopt_descriptor_print(const qopt_quantizer *q) {
  qopt_descriptor_text out = {""};
  qopt_quantizer defaults = qopt_quantizer_defaults();
  locale_t previous = enter_c_locale();
  append(&out, PREFIX "%d", QOPT_DESCRIPTOR_VERSION);
  for (const qopt_quantizer_field *field = qopt_quantizer_fields(); field->name; field++)
    if (!qopt_quantizer_field_equal(field, q, &defaults))
      print_field(&out, field, (const char *)q + field->offset);
  leave_c_locale(previous);
  return out;
}

// ---- Parsing ----

static bool parse_block(const char *word, qopt_block *block) {
  char *end = NULL;
  for (block->rank = 0; block->rank < QOPT_MAX_RANK; word = end + 1) {
    block->size[block->rank++] = strtoll(word, &end, 10);
    if (end == word || *end != 'x')
      return end != word && !*end;
  }
  return false;
}

static bool parse_value(const qopt_quantizer_field *field, const char *word, void *value) {
  char *end = NULL;
  switch (field->kind) {
  case QOPT_FIELD_BOOL:
    *(bool *)value = strcmp(word, "true") == 0;
    return *(bool *)value || strcmp(word, "false") == 0;
  case QOPT_FIELD_INTEGER:
    errno = 0;
    *(int64_t *)value = strtoll(word, &end, 10);
    return end != word && !*end && !errno;
  case QOPT_FIELD_REAL:
    *(double *)value = strtod(word, &end);
    return end != word && !*end && !isnan(*(double *)value);
  case QOPT_FIELD_FORMAT:
    *(qopt_format *)value = qopt_format_from_name(word);
    return *(qopt_format *)value;
  case QOPT_FIELD_BLOCK:
    return parse_block(word, value);
  case QOPT_FIELD_CHOICE:
    for (int i = 0; field->choices[i]; i++) {
      *(int *)value = i;
      if (strcmp(field->choices[i], word) == 0)
        return true;
    }
  }
  return false;
}

static qopt_status parse_fields(char *words, qopt_quantizer *q) {
  char *rest = NULL;
  for (char *name = strtok_r(words, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
    char *value = name + strcspn(name, "=");
    if (*value)
      *value++ = '\0';
    const qopt_quantizer_field *field = qopt_quantizer_fields();
    while (field->name && strcmp(field->name, name) != 0)
      field++;
    if (!field->name)
      return qopt_fail(QOPT_INVALID_ARGUMENT, "a quantizer has no field '%s'", name);
    if (!parse_value(field, value, (char *)q + field->offset))
      return qopt_fail(QOPT_INVALID_ARGUMENT, "a quantizer's '%s' cannot be '%s'", name, value);
  }
  return QOPT_OK;
}

qopt_status qopt_descriptor_parse(const char *text, qopt_quantizer *q) {
  qopt_descriptor_text copy;
  char *fields = copy.text;
  bool fits = snprintf(copy.text, sizeof copy.text, "%s", text) < (int)sizeof copy.text;
  long version = strncmp(text, PREFIX, strlen(PREFIX)) == 0
                     ? strtol(copy.text + strlen(PREFIX), &fields, 10)
                     : 0;
  if (!fits || version < 1)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "'%.40s' is not the text of a quantizer", text);
  if (version > QOPT_DESCRIPTOR_VERSION)
    return qopt_fail(QOPT_UNSUPPORTED,
                     "the quantizer has version %ld, but this qopt reads up to %d", version,
                     QOPT_DESCRIPTOR_VERSION);
  *q = qopt_quantizer_defaults();
  locale_t previous = enter_c_locale();
  qopt_status status = parse_fields(fields, q);
  leave_c_locale(previous);
  return status == QOPT_OK ? qopt_descriptor_check(q) : status;
}

qopt_status qopt_descriptor_canonicalize(const char *text, qopt_descriptor_text *canonical) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  qopt_quantizer q;
  QOPT_TRY(qopt_descriptor_parse(text, &q));
  *canonical = qopt_descriptor_print(&q);
  return QOPT_OK;
}

// ---- Values ----

/// Of the fields that published checkpoints need.
static const char *find_checkpoint_problem(const qopt_quantizer *q) {
  bool takes_range = q->rule == QOPT_RULE_RANGE || q->rule == QOPT_RULE_GIVEN;
  if (q->apply == QOPT_MULTIPLY && (q->zero_point || q->in_source || q->zero_scale != 0))
    return "cannot have a zero point, in_source or zero_scale if it multiplies by its scale";
  if (q->zero_point && (!takes_range || (q->format != QOPT_I8 && q->format != QOPT_I4)))
    return "cannot have a zero point, except for i8 or i4 under the rules range and given";
  if (q->tensor_scale && (q->rule != QOPT_RULE_AMAX || q->in_source == QOPT_ALL_STEPS))
    return "can have a tensor scale only under the rule amax, and divides by it in f32";
  if (q->even_format && (q->rule != QOPT_RULE_MX_EVEN || q->even_format != QOPT_E2M1))
    return "can have only e2m1 as its even_format, under the rule mx_even";
  if (!(q->zero_scale >= 0 && isfinite(q->zero_scale)))
    return "needs a finite zero_scale of 0 or more";
  return NULL;
}

static const char *find_problem(const qopt_quantizer *q) {
  enum { LONGEST_BLOCK = 1 << 30 };
  int bits = qopt_format_bits(q->format);
  bool is_per_tensor = q->block.size[0] == QOPT_WHOLE_AXIS && q->block.size[1] == QOPT_WHOLE_AXIS;
  bool multiplies = q->apply == QOPT_MULTIPLY;
  if (bits < 4 || bits > 8 || q->format == QOPT_BOOL || q->format == QOPT_E8M0)
    return "needs a format of codes with 4 to 8 bits";
  if (q->block.rank != 2 || (uint64_t)q->block.size[0] > LONGEST_BLOCK ||
      (uint64_t)q->block.size[1] > LONGEST_BLOCK)
    return "needs a block of rows by columns, with 0 for a whole axis";
  if (!qopt_format_is_float(q->scale_format) || q->scale_format == QOPT_F64)
    return "needs scales in f32 or a narrower float format";
  if (!(q->amax_min >= 0 && isfinite(q->amax_min) && q->divisor > 0 && isfinite(q->divisor)))
    return "needs a finite amax_min of 0 or more, and a finite divisor above 0";
  if (q->rule != QOPT_RULE_GIVEN && multiplies != qopt_rule_encodes(q->rule))
    return "multiplies by its scale exactly under the rules encode and two_level, unless given it";
  if ((q->rule == QOPT_RULE_GIVEN || q->rule == QOPT_RULE_ENCODE) && q->scale_format != QOPT_F32)
    return "needs f32 scales under the rules given and encode";
  if (q->rule == QOPT_RULE_GIVEN && !is_per_tensor)
    return "can be given only one scale for the whole tensor";
  if (q->reduce_amax && q->rule != QOPT_RULE_TWO_LEVEL &&
      (q->rule != QOPT_RULE_ENCODE || !is_per_tensor))
    return "can reduce only the amax of a whole tensor";
  if (!q->rowwise && !q->columnwise)
    return "must make a rowwise or a columnwise copy";
  if ((uint64_t)q->hadamard_signs >> QOPT_HADAMARD_SIZE)
    return "has 16 bits of Hadamard signs";
  if (q->stochastic && (q->format != QOPT_E2M1 || !multiplies))
    return "rounds stochastically only to e2m1, by a scale that it multiplies with";
  return find_checkpoint_problem(q);
}

qopt_status qopt_descriptor_check(const qopt_quantizer *q) {
  const char *problem = find_problem(q);
  return problem ? qopt_fail(QOPT_INVALID_ARGUMENT, "a quantizer %s", problem) : QOPT_OK;
}

bool qopt_descriptor_equal(const qopt_quantizer *a, const qopt_quantizer *b) {
  for (const qopt_quantizer_field *field = qopt_quantizer_fields(); field->name; field++)
    if (!qopt_quantizer_field_equal(field, a, b))
      return false;
  return true;
}

uint64_t qopt_text_hash(const char *text) {
  uint64_t hash = UINT64_C(0xCBF29CE484222325);
  for (; *text; text++)
    hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001B3);
  return hash;
}
