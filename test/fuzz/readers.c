// A libFuzzer target for the readers. QOPT_READER names one; any input may be refused, but none
// may crash, hang or leak.
#include "api/program.h"
#include "runtime/descriptor.h"
#include "runtime/status.h"
#include "tools/tensors/files.h"

#include <ctype.h>
#include <qopt/mlir.h>
#include <stdlib.h>
#include <string.h>

/// Loading dialects takes longer than most inputs, so they share a context until it has grown.
static void read_graph(qopt_input_kind kind, const char *data, size_t size) {
  enum { MAX_USES = 500 };
  static qopt_program *owner, *program;
  static int uses;
  if ((!owner && qopt_program_create(&owner) != QOPT_OK) ||
      (!program && qopt_program_create_in(owner->context->mlir, &program) != QOPT_OK))
    abort();
  bool is_spent = ++uses % MAX_USES == 0;
  if (qopt_program_read(program, kind, "input", data, size) == QOPT_OK || is_spent) {
    qopt_program_destroy(program);
    program = NULL;
  }
  if (is_spent) {
    qopt_program_destroy(owner);
    owner = NULL;
  }
}

static void read_npy(const char *data, size_t size) {
  tensor target = {"x", (qopt_format[]){QOPT_F32, QOPT_BF16, QOPT_E4M3, QOPT_I4}[size % 4]};
  npy_read(data, size, &target);
  free(target.data);
}

static void read_safetensors(const char *data, size_t size) {
  tensor targets[] = {{"x", QOPT_F32}, {"y", QOPT_E2M1}};
  safetensors_read(data, size, targets, QOPT_COUNT(targets));
  for (int i = 0; i < QOPT_COUNT(targets); i++)
    free(targets[i].data);
}

/// The text that a descriptor prints must read back as itself.
static void read_descriptor(const char *data, size_t size) {
  char *text = strndup(data, size);
  qopt_descriptor_text once, twice;
  if (text && qopt_descriptor_canonicalize(text, &once) == QOPT_OK &&
      (qopt_descriptor_canonicalize(once.text, &twice) != QOPT_OK ||
       strcmp(once.text, twice.text) != 0))
    abort();
  free(text);
}

static const struct reader {
  const char *name;
  qopt_input_kind kind;
  void (*read)(const char *data, size_t size); ///< NULL for a graph.
} readers[] = {{"mlir", QOPT_INPUT_MLIR},
               {"pt2", QOPT_INPUT_PT2},
               {"aten", QOPT_INPUT_ATEN_JSON},
               {"onnx", QOPT_INPUT_ONNX},
               {"npy", .read = read_npy},
               {"safetensors", .read = read_safetensors},
               {"descriptor", .read = read_descriptor}};

static const struct reader *chosen_reader(void) {
  const char *name = getenv("QOPT_READER");
  for (int i = 0; name && i < QOPT_COUNT(readers); i++)
    if (strcmp(readers[i].name, name) == 0)
      return &readers[i];
  fputs("QOPT_READER must be mlir, pt2, aten, onnx, npy, safetensors or descriptor\n", stderr);
  _Exit(2);
}

// ---- Mutation ----

typedef struct word {
  size_t begin, length;
} word;

static bool is_in_word(uint8_t c) {
  return isalnum(c) || c == '_' || c == '-';
}

/// The first run of digits, or the first whole word, from `at` on.
static word word_from(const uint8_t *data, size_t size, size_t at, bool is_number) {
  while (at < size && !(is_number ? isdigit(data[at]) : isalpha(data[at])))
    at++;
  while (!is_number && at > 0 && is_in_word(data[at - 1]))
    at--;
  size_t end = at;
  while (end < size && (is_number ? isdigit(data[end]) : is_in_word(data[end])))
    end++;
  return (word){at, end - at};
}

// NOLINTBEGIN(misc-use-internal-linkage): libFuzzer calls these.
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/// Most changes of a byte end in a parser. Changing a number or a word reaches what lies behind it.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  static const char *const numbers[] = {"0",
                                        "1",
                                        "2",
                                        "3",
                                        "9",
                                        "-1",
                                        "-9",
                                        "2147483648",
                                        "281474976710656",
                                        "4611686018427387904",
                                        "9223372036854775807",
                                        "-9223372036854775808"};
  if (size == 0 || rand_r(&seed) % 4 == 0)
    return LLVMFuzzerMutate(data, size, capacity);
  bool is_number = rand_r(&seed) % 2;
  word old = word_from(data, size, rand_r(&seed) % size, is_number);
  word other = word_from(data, size, rand_r(&seed) % size, false);
  char text[64];
  if (is_number)
    snprintf(text, sizeof text, "%s", numbers[rand_r(&seed) % QOPT_COUNT(numbers)]);
  else
    snprintf(text, sizeof text, "%.*s", (int)other.length, (const char *)data + other.begin);
  size_t length = strlen(text), end = old.begin + old.length;
  if (size - old.length + length > capacity)
    return size;
  memmove(data + old.begin + length, data + end, size - end);
  for (size_t i = 0; i < length; i++)
    data[old.begin + i] = text[i];
  return size - old.length + length;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const struct reader *reader = chosen_reader();
  // MLIR's own parsers for these ops crash on some text, before any code of qopt's sees it.
  if (strcmp(reader->name, "mlir") == 0 && memmem(data, size, "linalg.", strlen("linalg.")))
    return -1;
  if (reader->read)
    reader->read((const char *)data, size);
  else
    read_graph(reader->kind, (const char *)data, size);
  return 0;
}
// NOLINTEND(misc-use-internal-linkage)
