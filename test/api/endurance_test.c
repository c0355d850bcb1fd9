// What a long-lived host relies on: calls from many threads, steady memory, and failed allocations.
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <qopt/compiler.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { WIDTH = 128, MAX_ROWS = 40, THREADS = 8 };

/// Less than the smallest block of the heap for each repetition of anything below.
enum { SLACK_BYTES = 16 << 10 };

static const qopt_module *module;
static const qopt_entry *entry;
static float x[MAX_ROWS * WIDTH], filters[WIDTH * WIDTH];
static float expected[MAX_ROWS + 1][MAX_ROWS * WIDTH]; ///< For each number of rows.

// ---- The heap ----

/// The runtime's allocation with this number fails, counting from 1. None does at 0.
static _Atomic int failing_allocation;

QOPT_API int posix_memalign(void **memory, size_t alignment, size_t bytes) {
  *memory = failing_allocation == 1 ? NULL : memalign(alignment, bytes);
  if (failing_allocation > 0)
    failing_allocation--;
  return *memory ? 0 : ENOMEM;
}

/// Always 0 under AddressSanitizer, which looks for leaks itself.
static int64_t bytes_in_use(void) {
  struct mallinfo2 heap = mallinfo2();
  return (int64_t)(heap.uordblks + heap.hblkhd);
}

/// Generated code is mapped rather than allocated.
static int64_t count_mappings(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  int64_t count = 0;
  for (int c; maps && (c = getc(maps)) != EOF;)
    count += c == '\n';
  assert_true(maps && fclose(maps) == 0);
  return count;
}

// ---- Calls ----

static qopt_status call(int64_t rows, float *y) {
  const DLDevice cpu = {kDLCPU, 0};
  const DLDataType f32 = qopt_format_to_dlpack(QOPT_F32);
  DLTensor inputs[] = {{x, cpu, 2, f32, (int64_t[]){rows, WIDTH}},
                       {filters, cpu, 3, f32, (int64_t[]){WIDTH, 1, WIDTH}}};
  DLTensor output = {.device = cpu, 4, f32, (int64_t[]){1, rows, 1, WIDTH}};
  output.data = y;
  return qopt_entry_call(entry, inputs, 2, &output, 1);
}

static qopt_status call_and_compare(int64_t rows) {
  uint32_t y[MAX_ROWS * WIDTH];
  qopt_status status = call(rows, (float *)y);
  bool differs = status == QOPT_OK && memcmp(y, expected[rows], rows * WIDTH * sizeof *y) != 0;
  return differs ? QOPT_INTERNAL_ERROR : status;
}

static int compile(void **state) {
  (void)state;
  for (int i = 0; i < MAX_ROWS * WIDTH; i++)
    x[i] = (float)(i * 37 % 101 - 50) / 64;
  for (int i = 0; i < WIDTH * WIDTH; i++)
    filters[i] = (float)(i * 53 % 97 - 48) / 256;
  qopt_program *program;
  assert_int_equal(qopt_program_create(&program), QOPT_OK);
  assert_int_equal(qopt_program_read_file(program, LAYERS), QOPT_OK);
  assert_int_equal(qopt_program_jit(program, &module), QOPT_OK);
  qopt_program_destroy(program);
  assert_int_equal(qopt_module_entry(module, NULL, &entry), QOPT_OK);
  for (int rows = 1; rows <= MAX_ROWS; rows++)
    assert_int_equal(call(rows, expected[rows]), QOPT_OK);
  return 0;
}

static int unload(void **state) {
  (void)state;
  qopt_module_unload(module);
  return 0;
}

typedef struct caller {
  pthread_t thread;
  int number, calls, workers;
  qopt_status status;
} caller;

static void *call_repeatedly(void *argument) {
  caller *c = argument;
  qopt_set_threads(c->workers);
  for (int i = 0; i < c->calls && c->status == QOPT_OK; i++)
    c->status = call_and_compare(MAX_ROWS - (c->number * 7 + i) % MAX_ROWS);
  return NULL;
}

static void eight_threads_share_a_module(void **state) {
  (void)state;
  caller callers[THREADS];
  for (int i = 0; i < THREADS; i++) {
    callers[i] = (caller){.number = i, .calls = 200, .workers = 1 + i % 3};
    assert_int_equal(pthread_create(&callers[i].thread, NULL, call_repeatedly, &callers[i]), 0);
  }
  for (int i = 0; i < THREADS; i++)
    assert_int_equal(pthread_join(callers[i].thread, NULL), 0);
  for (int i = 0; i < THREADS; i++)
    assert_int_equal(callers[i].status, QOPT_OK);
}

static void calls_do_not_grow_memory(void **state) {
  (void)state;
  qopt_set_threads(1);
  int64_t before = bytes_in_use();
  for (int i = 0; i < 100000 / BREVITY; i++)
    assert_int_equal(call_and_compare(1 + i % 2), QOPT_OK);
  assert_true(bytes_in_use() - before < SLACK_BYTES);
}

/// A new thread has no workspaces yet, so its first call makes every allocation.
static qopt_status call_on_new_thread(void) {
  caller c = {.calls = 1, .workers = 1};
  assert_int_equal(pthread_create(&c.thread, NULL, call_repeatedly, &c), 0);
  assert_int_equal(pthread_join(c.thread, NULL), 0);
  return c.status;
}

static void each_allocation_may_fail(void **state) {
  (void)state;
  assert_int_equal(call_on_new_thread(), QOPT_OK);
  int64_t before = bytes_in_use();
  int failures = 0;
  for (;; failures++) {
    failing_allocation = failures + 1;
    qopt_status status = call_on_new_thread();
    if (failing_allocation > 0)
      break;
    assert_int_equal(status, QOPT_OUT_OF_MEMORY);
  }
  failing_allocation = 0;
  assert_true(failures >= 4);
  assert_int_equal(call_on_new_thread(), QOPT_OK);
  assert_true(bytes_in_use() - before < 1024);
}

// ---- Compiling ----

static void compile_and_destroy(int number) {
  char text[256];
  int size = snprintf(text, sizeof text,
                      "func.func @f(%%x: tensor<%dxf32>) -> tensor<%dxf32> {\n"
                      "  %%y = math.absf %%x : tensor<%dxf32>\n"
                      "  return %%y : tensor<%dxf32>\n}",
                      number, number, number, number);
  qopt_program *program;
  const qopt_module *code;
  assert_int_equal(qopt_program_create(&program), QOPT_OK);
  assert_int_equal(qopt_program_read(program, QOPT_INPUT_MLIR, "f", text, size), QOPT_OK);
  assert_int_equal(qopt_program_jit(program, &code), QOPT_OK);
  qopt_program_destroy(program);
  qopt_module_unload(code);
}

static void compiling_does_not_grow_memory(void **state) {
  (void)state;
  for (int i = 1; i <= 50 / BREVITY + 1; i++)
    compile_and_destroy(i);
  int64_t before = bytes_in_use(), mappings = count_mappings();
  for (int i = 1; i <= 1000 / BREVITY; i++)
    compile_and_destroy(i);
  assert_true(bytes_in_use() - before < SLACK_BYTES);
  assert_true(count_mappings() - mappings < 16);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(eight_threads_share_a_module),
      cmocka_unit_test(calls_do_not_grow_memory),
      cmocka_unit_test(each_allocation_may_fail),
      cmocka_unit_test(compiling_does_not_grow_memory),
  };
  return cmocka_run_group_tests(tests, compile, unload);
}
