// Checks the stand-in's devices, contexts, limits, memory and counts.
#include "test_support.h"

#include <stdlib.h>
#include <string.h>

static void devices_follow_the_environment(void **state) {
  (void)state;
  int count, major, minor;
  setenv("STANDIN_GPUS", "", 1);
  expect_failure(cuInit(0), NO_DEVICE, "no CUDA-capable device");
  expect_failure(cuDeviceGetCount(&count), NOT_INITIALIZED, "cuInit");
  setenv("STANDIN_GPUS", "sm_90", 1);
  expect_failure(cuInit(0), INVALID_VALUE, "STANDIN_GPUS");
  setenv("STANDIN_GPUS", "120,75", 1);
  expect_success(cuInit(0));
  expect_success(cuDeviceGetCount(&count));
  expect_success(cuDeviceGetAttribute(&major, CAPABILITY_MAJOR, 1));
  expect_success(cuDeviceGetAttribute(&minor, CAPABILITY_MINOR, 1));
  assert_true(count == 2 && major == 7 && minor == 5);
  expect_failure(cuDeviceGet(&count, 2), INVALID_DEVICE, "ordinal 2");
  expect_success(run((Kernel){"", .target = "sm_90"}));
  expect_failure(run((Kernel){"", .target = "sm_90a"}), INVALID_PTX, "cannot run");
  expect_failure(run((Kernel){"", .target = "sm_100f"}), INVALID_PTX, "cannot run");
}

static void kernels_need_their_context(void **state) {
  (void)state;
  Kernel kernel = {""};
  Module *module;
  Function *function;
  Context *first, *second;
  uint64_t address;
  expect_success(load_kernel(kernel, &module, &function));
  expect_success(cuCtxPopCurrent_v2(&first));
  expect_failure(launch_kernel(kernel, function, NULL), INVALID_CONTEXT, "no context");
  expect_failure(cuMemAlloc_v2(&address, 1), INVALID_CONTEXT, "no context");
  expect_success(cuCtxPushCurrent_v2(first));
  expect_success(cuDevicePrimaryCtxRetain(&second, 1));
  expect_success(cuCtxPushCurrent_v2(second));
  expect_failure(launch_kernel(kernel, function, NULL), INVALID_HANDLE, "another context");
  expect_failure(run((Kernel){"", .target = "sm_89"}), INVALID_PTX,
                 "8.0 cannot run the target sm_89");
  expect_success(cuCtxPopCurrent_v2(NULL));
  expect_success(cuDevicePrimaryCtxRelease_v2(1));
  expect_success(launch_kernel(kernel, function, words));
  assert_ptr_equal(standin_last_stream(), words);
  expect_success(cuModuleUnload(module));
  expect_failure(launch_kernel(kernel, function, NULL), INVALID_HANDLE, "no loaded module");
}

static void the_error_log_is_filled(void **state) {
  (void)state;
  char log[32];
  Module *module;
  void *values[] = {log, (void *)sizeof log};
  assert_int_equal(cuModuleLoadDataEx(&module, ".version 8.0\n.bogus", 2,
                                      (int[]){ERROR_LOG, ERROR_LOG_BYTES}, values),
                   INVALID_PTX);
  assert_string_equal(log, "PTX line 2: unknown directive '");
  assert_int_equal((uintptr_t)values[1], strlen(log));
}

static void launches_keep_to_their_limits(void **state) {
  (void)state;
  expect_success(run((Kernel){"", 32, .limits = ".maxntid 64, 1, 1"}));
  expect_failure(run((Kernel){"", 65, .limits = ".maxntid 64, 1, 1"}), INVALID_VALUE, ".maxntid");
  expect_failure(run((Kernel){"", 32, .limits = ".reqntid 64"}), INVALID_VALUE, ".reqntid");
  expect_failure(run((Kernel){"", 1025}), INVALID_VALUE, "1025 threads");
  expect_success(run((Kernel){"", .shared_bytes = 48 * 1024 - 256}));
  Kernel large = {"st.shared.b8 [dynamic+49151], 0;", .shared_bytes = 48 * 1024};
  Module *module;
  Function *function;
  expect_success(load_kernel(large, &module, &function));
  expect_failure(launch_kernel(large, function, NULL), INVALID_VALUE, "too much shared memory");
  expect_failure(cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, 228 * 1024), INVALID_VALUE,
                 "too much shared memory");
  expect_success(cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_BYTES, 48 * 1024));
  expect_success(launch_kernel(large, function, NULL));
  expect_success(cuModuleUnload(module));
}

static void allocations_are_aligned_poisoned_and_exact(void **state) {
  (void)state;
  int64_t allocations = standin_count("allocations"), waits = standin_count("synchronizations");
  uint64_t address;
  char bytes[6];
  expect_success(cuMemAlloc_v2(&address, 5));
  assert_int_equal(address % 256, 0);
  expect_success(cuMemcpyHtoD_v2(address, "ab", 2));
  expect_success(cuMemcpyDtoDAsync_v2(address + 2, address, 2, NULL));
  expect_success(cuMemcpyDtoH_v2(bytes, address, 5));
  assert_memory_equal(bytes, "abab\xCD", 5);
  expect_failure(cuMemcpyDtoH_v2(bytes, address, 6), INVALID_VALUE, "stray copy");
  expect_success(cuStreamSynchronize(NULL));
  expect_success(cuMemFree_v2(address));
  expect_failure(cuMemFree_v2(address), INVALID_VALUE, "not an allocation");
  assert_int_equal(standin_count("allocations") - allocations, 1);
  assert_int_equal(standin_count("synchronizations") - waits, 3);
}

static void allowed_ranges_merge_and_are_forgotten(void **state) {
  (void)state;
  Kernel kernel = {"ld.global.v2.b64 {%d0, %d1}, [%words];"};
  standin_forget();
  expect_failure(run(kernel), ILLEGAL_ADDRESS, "stray read");
  standin_allow(words + 2, 8);
  standin_allow(words, 4);
  standin_allow(words, 4);
  expect_failure(run(kernel), ILLEGAL_ADDRESS, "stray read");
  standin_allow(words, 12);
  expect_success(run(kernel));
}

static void traffic_counts_one_order(void **state) {
  (void)state;
  const char *names[] = {"launches", "bytes_read", "bytes_written", "narrow_reads"};
  int64_t expected[] = {1, 8 * 20, 8 * 2, 8};
  for (int i = 0; i < 4; i++)
    expected[i] += standin_count(names[i]);
  expect_success(run((Kernel){"ld.global.nc.L1::no_allocate.v2.b64 {%d0, %d1}, [%words+512];"
                              "ld.global.b32 %r0, [%word]; st.global.b16 [%word], 0;",
                              8}));
  for (int i = 0; i < 4; i++)
    assert_int_equal(standin_count(names[i]), expected[i]);
  assert_int_equal(standin_count("other"), -1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_context, leave_context)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(devices_follow_the_environment),
      TEST(kernels_need_their_context),
      TEST(the_error_log_is_filled),
      TEST(launches_keep_to_their_limits),
      TEST(allocations_are_aligned_poisoned_and_exact),
      TEST(allowed_ranges_merge_and_are_forgotten),
      TEST(traffic_counts_one_order),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
