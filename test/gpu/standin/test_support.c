#include "test_support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Alignas(256) uint32_t words[WORDS];

int enter_context(void **state) {
  (void)state;
  Context *context;
  setenv("STANDIN_GPUS", "100,80", 1);
  unsetenv("STANDIN_SABOTAGE");
  standin_allow(words, sizeof words);
  return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context);
}

int leave_context(void **state) {
  (void)state;
  standin_forget();
  return cuCtxPopCurrent_v2(NULL) || cuDevicePrimaryCtxRelease_v2(0);
}

Result load_kernel(Kernel kernel, Module **module, Function **function) {
  char text[4096];
  snprintf(text, sizeof text,
           ".version 8.8\n.target %s\n.address_size 64\n"
           ".shared .align 16 .b8 tile[256]; .extern .shared .align 16 .b8 dynamic[]; %s\n"
           ".visible .entry example(.param .u64 .ptr .align 1 argument) %s {\n"
           ".reg .pred %%p<4>; .reg .b16 %%h<4>; .reg .b32 %%r<8>, %%t, %%cell;"
           ".reg .b64 %%d<4>, %%words, %%word;\n"
           "ld.param.b64 %%words, [argument]; mov.u32 %%t, %%tid.x;"
           "mad.wide.u32 %%word, %%t, 4, %%words;"
           "mov.b32 %%cell, tile; mad.lo.s32 %%cell, %%t, 4, %%cell;\n"
           "%s\nret;\n}\n",
           kernel.target ? kernel.target : "sm_100f",
           kernel.declarations ? kernel.declarations : "", kernel.limits ? kernel.limits : "",
           kernel.body);
  Result result = cuModuleLoadDataEx(module, text, 0, NULL, NULL);
  return result ? result : cuModuleGetFunction(function, *module, "example");
}

Result launch_kernel(Kernel kernel, Function *function, void *stream) {
  for (int i = 0; i < WORDS; i++)
    words[i] = i;
  void *argument = words;
  return cuLaunchKernel(function, kernel.blocks ? kernel.blocks : 1, 1, 1,
                        kernel.threads ? kernel.threads : 1, 1, 1, kernel.shared_bytes, stream,
                        (void *[]){&argument}, NULL);
}

Result run(Kernel kernel) {
  Module *module;
  Function *function;
  Result result = load_kernel(kernel, &module, &function);
  if (result)
    return result;
  result = launch_kernel(kernel, function, NULL);
  expect_success(cuModuleUnload(module));
  return result;
}

void expect_failure(Result result, Result expected, const char *text) {
  const char *message;
  cuGetErrorString(result, &message);
  if (result != expected || !strstr(message, text))
    fail_msg("expected %d (%s), got %d (%s)", expected, text, result, message);
}

void expect_success(Result result) {
  expect_failure(result, SUCCESS, "no error");
}
