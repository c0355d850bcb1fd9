#include "dialect/constant.h"

#include "runtime/memory.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/// Up to here constants are attributes, which makes equal ones identical.
enum { SMALL_CONSTANT_ELEMENTS = 16 };

static bool is_uniform(qopt_format format, const void *data, int64_t count) {
  uint64_t first = qopt_code_load(format, data, 0);
  for (int64_t i = 1; i < count; i++)
    if (qopt_code_load(format, data, i) != first)
      return false;
  return true;
}

static MlirAttribute resource_attr(MlirType type, const void *data, size_t bytes,
                                   const char *name) {
  qopt_label key = qopt_labelf("%s%s", isalpha((unsigned char)*name) ? "" : "w", name);
  for (char *c = key.text; *c; c++)
    *c = isalnum((unsigned char)*c) || *c == '.' ? *c : '_';
  size_t alignment = qopt_format_bytes(qopt_type_format(type), 1);
  return mlirUnmanagedDenseResourceElementsAttrGet(type, qopt_str(key.text), (void *)data, bytes,
                                                   alignment, false, NULL, NULL);
}

MlirValue qopt_constant(qopt_builder *b, qopt_format format, qopt_shape shape, const void *data,
                        const char *name) {
  int64_t count = qopt_shape_count(shape);
  if (count == 0)
    return qopt_splat(b, format, shape, 0);
  uint64_t first = qopt_code_load(format, data, 0);
  if (is_uniform(format, data, count))
    return qopt_format_is_float(format)
               ? qopt_splat(b, format, shape, qopt_format_decode(format, first))
               : qopt_splat_int(b, format, shape, qopt_format_decode_int(format, first));

  MlirType type = qopt_tensor_type(b->mlir, format, shape);
  size_t bytes = qopt_format_bytes(format, count);
  // Dense attributes lay out bools and sub-byte formats in their own way.
  bool is_small =
      count <= SMALL_CONSTANT_ELEMENTS && format != QOPT_BOOL && qopt_format_bits(format) >= 8;
  MlirAttribute attr = is_small ? mlirDenseElementsAttrRawBufferGet(type, bytes, data)
                                : resource_attr(type, data, bytes, name);
  if (!is_small)
    hmput(b->context->blobs, attr.ptr, data);
  return qopt_build(b, "arith.constant", QOPT_RESULT(type), .attrs = {{"value", attr}});
}

MlirValue qopt_constant_adopt(qopt_builder *b, qopt_format format, qopt_shape shape, void *data,
                              const char *name) {
  MlirValue value = qopt_constant(b, format, shape, data, name);
  const void *attr = qopt_attr(qopt_producer(value), "value").ptr;
  if (hmget(b->context->blobs, attr) == data)
    hmput(b->context->adopted, attr, data);
  else
    free(data);
  return value;
}

void qopt_constant_discard(qopt_context *context, MlirAttribute value) {
  const void *attr = value.ptr;
  if (context->references > 1 || hmgeti(context->adopted, attr) < 0)
    return;
  free(hmget(context->adopted, attr));
  (void)hmdel(context->adopted, attr);
}

static void read_dense(MlirAttribute attr, qopt_format format, int64_t count, void *data) {
  const void *raw = mlirDenseElementsAttrGetRawData(attr);
  bool is_splat = mlirDenseElementsAttrIsSplat(attr);
  qopt_format stored = qopt_format_bits(format) == 4 ? QOPT_U8 : format;
  for (int64_t i = 0; i < count; i++)
    qopt_code_store(format, data, i,
                    format == QOPT_BOOL ? mlirDenseElementsAttrGetBoolValue(attr, i)
                                        : qopt_code_load(stored, raw, is_splat ? 0 : i));
}

static int hex_digit(char c) {
  return c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10;
}

/// The C API cannot tell a resource's address or size, so this has MLIR print it.
static bool read_resource(MlirOperation constant, size_t bytes, uint8_t *data) {
  MlirOperation alone = mlirOperationClone(constant);
  char *text = NULL;
  mlirOperationPrint(alone, qopt_append_text, &text);
  mlirOperationDestroy(alone);
  arrput(text, '\0');

  enum { PREFIX = sizeof "\"0x" - 1, ALIGNMENT_DIGITS = 8 };
  const char *section = strstr(text, "{-#");
  const char *hex = section ? strstr(section, "\"0x") : NULL;
  bool fits = hex && strspn(hex + PREFIX, "0123456789ABCDEF") == ALIGNMENT_DIGITS + 2 * bytes;
  for (size_t i = 0; fits && i < bytes; i++) {
    const char *pair = hex + PREFIX + ALIGNMENT_DIGITS + 2 * i;
    data[i] = hex_digit(pair[0]) << 4 | hex_digit(pair[1]);
  }
  arrfree(text);
  return fits || qopt_op_error(constant, "needs a resource of %zu bytes, but %s", bytes,
                               hex ? "it has another size" : "the file does not define it");
}

const void *qopt_constant_data(qopt_context *context, MlirOperation constant) {
  MlirAttribute attr = qopt_attr(constant, "value");
  const void *known = hmget(context->blobs, attr.ptr);
  if (known)
    return known;

  qopt_format format = qopt_format_of(qopt_result(constant));
  int64_t count = qopt_count_of(qopt_result(constant));
  size_t bytes = qopt_format_bytes(format, count);
  uint8_t *data = qopt_context_own(context, qopt_allocate(bytes), free);
  if (!data) {
    qopt_op_error(constant, "%s", qopt_last_error());
    return NULL;
  }
  data[bytes ? bytes - 1 : 0] = 0; // An odd number of nibbles leaves half of it unwritten.
  if (mlirAttributeIsADenseElements(attr)) {
    read_dense(attr, format, count, data);
  } else if (!mlirAttributeIsADenseResourceElements(attr)) {
    qopt_op_error(constant, "must be dense or a dense_resource");
    return NULL;
  } else if (!read_resource(constant, bytes, data)) {
    return NULL;
  }
  hmput(context->blobs, attr.ptr, data);
  return data;
}

uint64_t qopt_splat_code(MlirOperation splat) {
  qopt_format format = qopt_format_of(qopt_result(splat));
  MlirAttribute value = qopt_attr(splat, "value");
  if (format == QOPT_I64 && mlirAttributeIsAInteger(value))
    return qopt_as_int(value, 0);
  return qopt_format_encode(format, qopt_as_real(value, 0), false);
}

bool qopt_match_splat(MlirValue value, double *number) {
  MlirOperation splat = qopt_produced_by(qopt_skip_reshapes(value), QOPT_OP_SPLAT);
  if (!qopt_present(splat) || !qopt_is_number_attr(qopt_attr(splat, "value")))
    return false;
  *number = qopt_format_decode(qopt_format_of(value), qopt_splat_code(splat));
  return true;
}

bool qopt_is_splat_of(MlirValue value, double number) {
  double found;
  if (!qopt_match_splat(value, &found))
    return false;
  return isnan(number) ? isnan(found) : found == number && !signbit(found) == !signbit(number);
}
