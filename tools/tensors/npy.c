// NumPy's .npy format, versions 1 to 3: a magic string, a Python dictionary, and the elements.
//
// Formats that NumPy lacks are untyped elements ("V2", "V1"), as the ml_dtypes package saves them.
// That gives a 4-bit element a byte of its own.
#include "tools/failure.h"
#include "tools/tensors/files.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1, VERSION_SIZE = 2, HEADER_ALIGNMENT = 64, MAX_WORD = 32 };

static const struct {
  const char *code;
  qopt_format format;
} types[] = {{"b1", QOPT_BOOL}, {"i1", QOPT_I8},  {"u1", QOPT_U8},  {"i2", QOPT_I16},
             {"u2", QOPT_U16},  {"i4", QOPT_I32}, {"i8", QOPT_I64}, {"f2", QOPT_F16},
             {"f4", QOPT_F32},  {"f8", QOPT_F64}};
enum { NUM_TYPES = sizeof types / sizeof *types };

typedef struct header {
  char descr[MAX_WORD];
  bool is_fortran;
  int rank;
  int64_t shape[QOPT_MAX_RANK];
} header;

typedef struct cursor {
  const char *at, *end;
} cursor;

static const char *type_code(qopt_format format) {
  for (int i = 0; i < NUM_TYPES; i++)
    if (types[i].format == format)
      return types[i].code;
  return qopt_format_bytes(format, 1) == 2 ? "V2" : "V1";
}

static bool is_packed(qopt_format format) {
  return qopt_format_to_dlpack(format).bits == 4;
}

// ---- The header ----

static bool eat(cursor *text, const char *word) {
  while (text->at < text->end && isspace((unsigned char)*text->at))
    text->at++;
  size_t length = strlen(word);
  TRY((size_t)(text->end - text->at) >= length && memcmp(text->at, word, length) == 0);
  text->at += length;
  return true;
}

static bool parse_string(cursor *text, char word[MAX_WORD]) {
  TRY(eat(text, "'") || eat(text, "\""));
  char quote = text->at[-1];
  for (int length = 0; text->at < text->end && length < MAX_WORD; length++) {
    char next = *text->at++;
    word[length] = next == quote ? '\0' : next;
    if (next == quote)
      return true;
    TRY(isprint((unsigned char)next));
  }
  return false;
}

static bool parse_length(cursor *text, int64_t *length) {
  const char *start = text->at;
  for (*length = 0; text->at < text->end && isdigit((unsigned char)*text->at); text->at++) {
    TRY(*length < INT64_MAX / 10);
    *length = 10 * *length + (*text->at - '0');
  }
  TRY(text->at > start);
  eat(text, "L"); // Written by Python 2.
  return true;
}

static bool parse_shape(cursor *text, header *parsed) {
  bool has_more = eat(text, "(");
  for (parsed->rank = 0; !eat(text, ")"); has_more = eat(text, ",")) {
    if (parsed->rank == QOPT_MAX_RANK)
      return fail("the shape has more than %d axes", QOPT_MAX_RANK);
    if (!has_more || !parse_length(text, &parsed->shape[parsed->rank++]))
      return fail("the shape is not a tuple of lengths");
  }
  return true;
}

static bool parse_header(cursor text, header *parsed) {
  if (!eat(&text, "{"))
    return fail("the header is not a dictionary");
  bool has_type = false, has_order = false, has_shape = false;
  for (bool has_more = true; !eat(&text, "}"); has_more = eat(&text, ",")) {
    char key[MAX_WORD];
    if (!has_more || !parse_string(&text, key) || !eat(&text, ":"))
      return fail("the header is not a dictionary");
    if (strcmp(key, "descr") == 0) {
      has_type = parse_string(&text, parsed->descr);
      TRY(has_type || fail("the elements are not plain numbers"));
    } else if (strcmp(key, "fortran_order") == 0) {
      parsed->is_fortran = eat(&text, "True");
      has_order = parsed->is_fortran || eat(&text, "False");
    } else if (strcmp(key, "shape") == 0) {
      has_shape = parse_shape(&text, parsed);
      TRY(has_shape);
    } else {
      return fail("the header has the unknown key '%s'", key);
    }
  }
  return (has_type && has_order && has_shape) ||
         fail("the header lacks 'descr', 'fortran_order' or 'shape'");
}

/// Leaves `file` at the elements.
static bool read_header(cursor *file, header *parsed) {
  size_t size = file->end - file->at;
  if (size < MAGIC_SIZE + VERSION_SIZE || memcmp(file->at, magic, MAGIC_SIZE) != 0)
    return fail("not a .npy file");
  int version = (unsigned char)file->at[MAGIC_SIZE];
  if (version < 1 || version > 3)
    return fail("has .npy version %d; qopt reads 1 to 3", version);
  uint32_t length = 0;
  size_t length_size = version == 1 ? 2 : 4, start = MAGIC_SIZE + VERSION_SIZE + length_size;
  if (size >= start)
    memcpy(&length, file->at + start - length_size, length_size);
  if (size < start + length)
    return fail("the header is truncated");
  file->at += start + length;
  return parse_header((cursor){file->at - length, file->at}, parsed);
}

static bool find_format(const char *descr, qopt_format wanted, qopt_format *format) {
  const char *code = descr + (*descr && strchr("<>|=", *descr));
  *format = strcmp(code, type_code(wanted)) == 0 ? wanted : QOPT_FORMAT_NONE;
  for (int i = 0; i < NUM_TYPES; i++)
    if (strcmp(code, types[i].code) == 0)
      *format = types[i].format;
  if (strcmp(code, "f1") == 0) // How ml_dtypes spells this one format.
    *format = QOPT_E5M2;
  return *format != QOPT_FORMAT_NONE ||
         fail("has dtype '%s', expected %s", descr, qopt_format_name(wanted));
}

// ---- The elements ----

/// Where Fortran order keeps the element that C order has at `index`.
static int64_t fortran_position(const tensor *target, int64_t index) {
  int64_t position = 0;
  for (int axis = target->rank - 1; axis >= 0; axis--) {
    position = position * target->shape[axis] + index % target->shape[axis];
    index /= target->shape[axis];
  }
  return position;
}

static void copy_elements(const header *parsed, const uint8_t *elements, tensor *target) {
  size_t size = qopt_format_bytes(target->format, 1);
  bool is_swapped = parsed->descr[0] == '>', is_nibble = is_packed(target->format);
  uint8_t *out = target->data;
  if (!parsed->is_fortran && !is_swapped && !is_nibble) {
    memcpy(out, elements, tensor_bytes(target));
    return;
  }
  for (int64_t i = 0; i < target->count; i++) {
    const uint8_t *element =
        elements + size * (parsed->is_fortran ? fortran_position(target, i) : i);
    if (is_nibble)
      out[i / 2] |= (*element & 0xf) << (i % 2 * 4);
    else
      for (size_t byte = 0; byte < size; byte++)
        out[i * size + byte] = element[is_swapped ? size - 1 - byte : byte];
  }
}

bool npy_read(const char *data, size_t size, tensor *target) {
  cursor file = {data, data + size};
  header parsed = {0};
  qopt_format format;
  int64_t count = 0;
  TRY(read_header(&file, &parsed) && find_format(parsed.descr, target->format, &format) &&
      count_elements(parsed.rank, parsed.shape, &count));
  size_t needed = count * qopt_format_bytes(format, 1), present = file.end - file.at;
  if (present < needed)
    return fail("is truncated: its shape needs %zu bytes, but %zu are there", needed, present);
  TRY(tensor_allocate(target, format, parsed.rank, parsed.shape));
  copy_elements(&parsed, (const uint8_t *)file.at, target);
  return true;
}

void npy_write(const tensor *source, FILE *stream) {
  const char *code = type_code(source->format);
  bool has_byte_order = code[0] != 'V' && code[1] != '1';
  char text[128 + 24 * QOPT_MAX_RANK];
  int length = sprintf(text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                       has_byte_order ? '<' : '|', code);
  for (int axis = 0; axis < source->rank; axis++)
    length += sprintf(text + length, "%" PRId64 ", ", source->shape[axis]);
  length += sprintf(text + length, ")}");

  int start = MAGIC_SIZE + VERSION_SIZE + 2;
  int padded = ((start + length) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - start;
  fprintf(stream, "%s%c%c%c%c%-*s\n", magic, 1, 0, padded % 256, padded / 256, padded - 1, text);
  const uint8_t *elements = source->data;
  if (is_packed(source->format))
    for (int64_t i = 0; i < source->count; i++)
      fputc(elements[i / 2] >> (i % 2 * 4) & 0xf, stream);
  else
    fwrite(elements, 1, tensor_bytes(source), stream);
}
