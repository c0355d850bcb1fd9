// The safetensors format: the length of a JSON header, the header, and the bytes that it indexes.
#include "tools/failure.h"
#include "tools/tensors/files.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HEADER_SIZE = 100000000, HEADER_ALIGNMENT = 8 };

static const struct {
  const char *name;
  qopt_format format;
} types[] = {{"BOOL", QOPT_BOOL},
             {"I8", QOPT_I8},
             {"U8", QOPT_U8},
             {"I16", QOPT_I16},
             {"U16", QOPT_U16},
             {"I32", QOPT_I32},
             {"I64", QOPT_I64},
             {"F16", QOPT_F16},
             {"BF16", QOPT_BF16},
             {"F32", QOPT_F32},
             {"F64", QOPT_F64},
             {"F8_E4M3", QOPT_E4M3},
             {"F8_E5M2", QOPT_E5M2},
             {"F8_E4M3FNUZ", QOPT_E4M3FNUZ},
             {"F8_E5M2FNUZ", QOPT_E5M2FNUZ},
             {"F8_E8M0", QOPT_E8M0},
             {"F4", QOPT_E2M1}};
enum { NUM_TYPES = sizeof types / sizeof *types };

// ---- Reading ----

static bool find_format(const char *name, qopt_format *format) {
  for (int i = 0; i < NUM_TYPES; i++) {
    *format = types[i].format;
    if (strcmp(types[i].name, name) == 0)
      return true;
  }
  return fail("qopt cannot read the dtype '%.32s'", name);
}

static bool parse_shape(const json_t *list, int *rank, int64_t *shape) {
  if (!json_is_array(list) || json_array_size(list) > QOPT_MAX_RANK)
    return fail("the shape is not a list of up to %d lengths", QOPT_MAX_RANK);
  *rank = (int)json_array_size(list);
  for (int axis = 0; axis < *rank; axis++) {
    if (!json_is_integer(json_array_get(list, axis)))
      return fail("the length of axis %d is not a whole number", axis);
    shape[axis] = json_integer_value(json_array_get(list, axis));
  }
  return true;
}

static bool read_tensor(json_t *entry, const char *data, size_t size, tensor *target) {
  if (target->data)
    return fail("an earlier file gave it too");
  const char *type;
  json_t *lengths;
  json_int_t start, end;
  json_error_t error;
  if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &lengths,
                     "data_offsets", &start, &end))
    return fail("malformed entry: %s", error.text);

  qopt_format format;
  int rank = 0;
  int64_t shape[QOPT_MAX_RANK] = {0}, count = 0;
  TRY(find_format(type, &format) && parse_shape(lengths, &rank, shape) &&
      count_elements(rank, shape, &count));
  if (start < 0 || end < start || (uint64_t)end > size)
    return fail("bytes %lld to %lld lie outside the %zu bytes of data; is the file truncated?",
                start, end, size);
  if ((size_t)(end - start) != qopt_format_bytes(format, count))
    return fail("has %lld bytes, but its shape needs %zu", end - start,
                qopt_format_bytes(format, count));
  TRY(tensor_allocate(target, format, rank, shape));
  memcpy(target->data, data + start, end - start);
  return true;
}

static bool read_tensors(json_t *header, const char *data, size_t size, tensor *targets,
                         int count) {
  if (!json_is_object(header))
    return fail("the header is not a JSON object");
  bool has_any = false;
  for (int i = 0; i < count; i++) {
    json_t *entry = json_object_get(header, targets[i].name);
    if (entry)
      TRY(at_place(targets[i].name, read_tensor(entry, data, size, &targets[i])));
    has_any |= entry != NULL;
  }
  if (has_any)
    return true;
  fail("has none of the model's inputs:");
  for (int i = 0; i < count; i++)
    fail("%s%s '%s'", failure_message(), i ? "," : "", targets[i].name);
  return false;
}

bool safetensors_read(const char *data, size_t size, tensor *targets, int count) {
  uint64_t length = UINT64_MAX;
  if (size >= sizeof length)
    memcpy(&length, data, sizeof length);
  if (length > MAX_HEADER_SIZE)
    return fail("not a safetensors file");
  size_t start = sizeof length + length;
  if (start > size)
    return fail("the header is truncated");
  json_error_t error;
  json_t *header = json_loadb(data + sizeof length, length, JSON_REJECT_DUPLICATES, &error);
  if (!header)
    return fail("the header is not valid JSON: %s", error.text);
  bool succeeded = read_tensors(header, data + start, size - start, targets, count);
  json_decref(header);
  return succeeded;
}

// ---- Writing ----

static bool describe_tensor(json_t *header, const tensor *source, size_t start) {
  const char *type = NULL;
  for (int i = 0; i < NUM_TYPES; i++)
    if (types[i].format == source->format)
      type = types[i].name;
  if (!type)
    return fail("safetensors has no dtype for %s; use .npy", qopt_format_name(source->format));
  if (source->format == QOPT_E2M1 && source->count % 2)
    return fail("safetensors cannot hold an odd number of 4-bit elements; use .npy");
  if (json_object_get(header, source->name))
    return fail("two results have this name; use .npy");

  json_t *shape = json_array();
  bool is_whole = true;
  for (int axis = 0; axis < source->rank; axis++)
    is_whole &= json_array_append_new(shape, json_integer(source->shape[axis])) == 0;
  json_t *entry =
      json_pack("{s:s, s:o, s:[II]}", "dtype", type, "shape", shape, "data_offsets",
                (json_int_t)start, (json_int_t)start + (json_int_t)tensor_bytes(source));
  return (json_object_set_new(header, source->name, entry) == 0 && is_whole) ||
         fail("the name is not UTF-8, or memory ran out");
}

bool safetensors_write(const tensor *sources, int count, FILE *stream) {
  json_t *header = json_object();
  bool succeeded = header || fail("out of memory");
  size_t start = 0;
  for (int i = 0; succeeded && i < count; start += tensor_bytes(&sources[i++]))
    succeeded = at_place(sources[i].name, describe_tensor(header, &sources[i], start));
  char *text = succeeded ? json_dumps(header, JSON_COMPACT) : NULL;
  json_decref(header);
  if (!text)
    return succeeded && fail("out of memory");

  uint64_t length = (strlen(text) + HEADER_ALIGNMENT - 1) / HEADER_ALIGNMENT * HEADER_ALIGNMENT;
  fwrite(&length, sizeof length, 1, stream);
  fprintf(stream, "%-*s", (int)length, text);
  free(text);
  for (int i = 0; i < count; i++)
    fwrite(sources[i].data, 1, tensor_bytes(&sources[i]), stream);
  return true;
}
