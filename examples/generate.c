// Runs the library that `python -m qopt generate --save` writes, with no Python and no compiler.
//
//   cc generate.c $(pkg-config --cflags --libs qopt-runtime) -o generate
//   ./generate ./model.so COUNT TOKEN...
//
// It reads the prompt's tokens, and prints the COUNT likeliest that follow.
#include <inttypes.h>
#include <qopt/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/// The inputs of the library's one entry. The keys and values of each layer follow these two.
enum { TOKENS, START, CACHE };

static void *allocate(size_t bytes) {
  void *memory = calloc(1, bytes);
  if (!memory) {
    perror("generate");
    exit(1);
  }
  return memory;
}

static void check(qopt_status status) {
  if (status != QOPT_OK) {
    fprintf(stderr, "generate: %s\n", qopt_last_error());
    exit(1);
  }
}

/// Zeros, with `length` on a dynamic axis. The shape and the data are the caller's to free.
static DLTensor create_tensor(const qopt_tensor_spec *spec, int64_t length) {
  int64_t *shape = allocate(QOPT_MAX_RANK * sizeof *shape), count = 1;
  for (int axis = 0; axis < spec->rank; axis++)
    count *= shape[axis] = spec->shape[axis] < 0 ? length : spec->shape[axis];
  return (DLTensor){.data = allocate(qopt_format_bytes(spec->format, count)),
                    .device = {kDLCPU, 0},
                    .ndim = spec->rank,
                    .dtype = qopt_format_to_dlpack(spec->format),
                    .shape = shape};
}

static int64_t likeliest(const DLTensor *logits) {
  const float *scores = logits->data;
  int64_t best = 0;
  for (int64_t token = 1; token < logits->shape[1]; token++)
    if (scores[token] > scores[best])
      best = token;
  return best;
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  if (argc < 4) {
    fprintf(stderr, "usage: generate LIBRARY.so COUNT TOKEN...\n");
    return 2;
  }
  const qopt_module *module;
  const qopt_entry *step;
  check(qopt_module_load(argv[1], &module));
  check(qopt_module_entry(module, NULL, &step));
  int num_inputs = qopt_entry_num_inputs(step), prompt_length = argc - 3;
  if (num_inputs <= CACHE || qopt_entry_num_outputs(step) != 1 ||
      qopt_entry_input(step, TOKENS)->format != QOPT_I64) {
    fprintf(stderr, "generate: %s was not written by qopt generate --save\n", argv[1]);
    return 1;
  }

  DLTensor *tensors = allocate((num_inputs + 1) * sizeof *tensors), *logits = &tensors[num_inputs];
  for (int i = 0; i < num_inputs; i++)
    tensors[i] = create_tensor(qopt_entry_input(step, i), prompt_length);
  *logits = create_tensor(qopt_entry_output(step, 0), 1);
  int64_t *tokens = tensors[TOKENS].data, *start = tensors[START].data;
  for (int i = 0; i < prompt_length; i++)
    tokens[i] = strtoll(argv[3 + i], NULL, 10);

  int64_t count = strtoll(argv[2], NULL, 10);
  double began = seconds();
  for (int64_t i = 0; i < count; i++) {
    check(qopt_entry_call(step, tensors, num_inputs, logits, 1));
    *start += tensors[TOKENS].shape[1];
    tensors[TOKENS].shape[1] = 1;
    tokens[0] = likeliest(logits);
    printf("%" PRId64 "%c", tokens[0], i + 1 < count ? ' ' : '\n');
  }
  fprintf(stderr, "%.0f tokens a second\n", (double)count / (seconds() - began));

  for (int i = 0; i <= num_inputs; i++) {
    free(tensors[i].data);
    free(tensors[i].shape);
  }
  free(tensors);
  qopt_module_unload(module);
  return 0;
}
