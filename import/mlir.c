#include "import/mlir.h"

#include "runtime/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static bool starts_with(const char *data, size_t size, const char *prefix) {
  return size >= strlen(prefix) && memcmp(data, prefix, strlen(prefix)) == 0;
}

/// Whether `text` starts a concat, in either syntax, whose axis is below zero as an i64.
static bool starts_negative_concat(const char *text) {
  static const char op[] = "tensor.concat";
  text += *text == '"';
  if (*text != *op || strncmp(text, op, strlen(op)) != 0)
    return false;
  const char *axis = strstr(text, "dim");
  return axis && strtoull(axis + 3 + strspn(axis + 3, "(= \t\r\n"), NULL, 0) > INT64_MAX;
}

/// Refuses what would crash MLIR, whose C API cannot parse without verifying. Its parser recurses
/// on every bracket, and its verifier indexes a shape with a concat's axis.
static bool is_safe_to_parse(MlirContext mlir, const char *name, const char *text) {
  int depth = 0, line = 1;
  const char *line_start = text, *c = text;
  for (; *c && depth <= QOPT_MAX_NESTING && !starts_negative_concat(c); c++) {
    if (c[0] == '/' && c[1] == '/') {
      c += strcspn(c, "\n") - 1;
    } else if (*c == '"') {
      while (c[1] && c[1] != '"' && c[1] != '\n')
        c += c[1] == '\\' && c[2] ? 2 : 1;
      c += c[1] == '"';
    } else if (*c == '\n') {
      line++;
      line_start = c + 1;
    } else if (strchr(")]}", *c) || (*c == '>' && (c == text || c[-1] != '-'))) {
      depth -= depth > 0;
    } else {
      depth += strchr("([{<", *c) != NULL;
    }
  }
  bool is_deep = depth > QOPT_MAX_NESTING;
  MlirLocation at =
      mlirLocationFileLineColGet(mlir, qopt_str(name), line, c - line_start + !is_deep);
  if (is_deep)
    return qopt_error_at(at, "brackets nest deeper than the limit of %d", QOPT_MAX_NESTING);
  return !*c || qopt_error_at(at, "a concat's axis cannot be negative");
}

/// How many elements a type such as `tensor<2x3xi1>` has, or 0 for any other type.
static size_t count_bools(const char *type) {
  if (strncmp(type, "tensor<", strlen("tensor<")) != 0)
    return 0;
  size_t count = 1;
  char *end;
  for (type += strlen("tensor<"); isdigit((unsigned char)*type); type = end + 1)
    if (__builtin_mul_overflow(count, strtoull(type, &end, 10), &count) || *end != 'x')
      return 0;
  return strncmp(type, "i1>", strlen("i1>")) == 0 ? count : 0;
}

/// MLIR after release 22 prints a constant of bools in hex with a byte for each, and this MLIR
/// reads only a bit for each. So such a constant is packed in place, and spaces fill what that
/// saves.
static void pack_hex_bools(char *text) {
  static const char opening[] = "dense<\"0x", closing[] = "\"> : ";
  for (char *digits = text; (digits = strstr(digits, opening));) {
    digits += strlen(opening);
    size_t length = strspn(digits, "01");
    bool is_closed = strncmp(digits + length, closing, strlen(closing)) == 0;
    size_t count = is_closed ? count_bools(digits + length + strlen(closing)) : 0,
           bytes = (count + 7) / 8;
    if (count < 2 || length % 2 || length / 2 != count)
      continue;
    for (size_t byte = 0; byte < bytes; byte++) {
      unsigned bits = 0;
      for (size_t i = byte * 8; i < count && i < byte * 8 + 8; i++)
        bits |= (unsigned)(digits[2 * i + 1] == '1') << i % 8;
      digits[2 * byte] = "0123456789ABCDEF"[bits >> 4];
      digits[2 * byte + 1] = "0123456789ABCDEF"[bits & 15];
    }
    digits[2 * bytes] = '"';
    memset(digits + 2 * bytes + 1, ' ', length - 2 * bytes);
  }
}

/// The C API parses text without a name, so its locations have the name "-".
static MlirWalkResult name_location(MlirOperation op, void *name) {
  MlirLocation loc = mlirOperationGetLocation(op);
  if (mlirLocationIsAFileLineColRange(loc) &&
      mlirStringRefEqual(mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(loc)),
                         qopt_str("-")))
    mlirOperationSetLocation(
        op, mlirLocationFileLineColGet(mlirOperationGetContext(op), qopt_str(name),
                                       mlirLocationFileLineColRangeGetStartLine(loc),
                                       mlirLocationFileLineColRangeGetStartColumn(loc)));
  return MlirWalkResultAdvance;
}

MlirModule qopt_import_mlir(qopt_context *context, const char *name, const void *data,
                            size_t size) {
  MlirModule module = {NULL};
  MlirLocation file = mlirLocationFileLineColGet(context->mlir, qopt_str(name), 0, 0);
  size_t mark = starts_with(data, size, "\xEF\xBB\xBF") ? 3 : 0;
  size -= mark;
  char *source = qopt_allocate(size + 1); // Text must end in NUL, and bytecode be aligned.
  if (!source) {
    qopt_error_at(file, "%s", qopt_last_error());
    return module;
  }
  if (size > 0)
    memcpy(source, (const char *)data + mark, size);
  source[size] = '\0';

  bool is_text = !starts_with(source, size, "ML\xEFR");
  if (is_text)
    pack_hex_bools(source);
  if (is_text && strlen(source) < size)
    qopt_error_at(file, "this is neither MLIR bytecode nor UTF-8 text");
  else if (!is_text || is_safe_to_parse(context->mlir, name, source))
    module = mlirModuleCreateParse(context->mlir, mlirStringRefCreate(source, size));
  free(source);
  if (qopt_present(module))
    mlirOperationWalk(mlirModuleGetOperation(module), name_location, (void *)name,
                      MlirWalkPreOrder);
  return module;
}
