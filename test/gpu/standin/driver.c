// The driver's calls: devices, contexts, modules and memory.
#include "launch.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>

enum { MAX_DEVICES = 16, MAX_CONTEXT_DEPTH = 64, POISON = 0xCD };

/// A device's primary context.
struct Context {
  int capability;
  int references;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int device_count;
static Context contexts[MAX_DEVICES];
static LIST(Module *) modules;
static Ranges allocations, allowed;
static int64_t launch_count, allocation_count, synchronization_count;
static Traffic traffic;
static void *last_stream;

static _Thread_local Context *context_stack[MAX_CONTEXT_DEPTH];
static _Thread_local int context_depth, capture_mode;
static _Thread_local Result last_result;
static _Thread_local char last_message[MESSAGE_BYTES];

static void unlock(pthread_mutex_t **held) {
  pthread_mutex_unlock(*held);
}

/// Holds the mutex until the enclosing function returns.
#define LOCK()                                                                                     \
  __attribute__((cleanup(unlock))) pthread_mutex_t *held = &mutex;                                 \
  pthread_mutex_lock(held)

#define TRY(call)                                                                                  \
  do {                                                                                             \
    Result tried = (call);                                                                         \
    if (tried)                                                                                     \
      return tried;                                                                                \
  } while (0)

__attribute__((format(printf, 2, 3))) static Result failure(Result result, const char *format,
                                                            ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_message, sizeof last_message, format, arguments);
  va_end(arguments);
  return last_result = result;
}

static Result need_driver(void) {
  return device_count ? SUCCESS : failure(NOT_INITIALIZED, "cuInit has not succeeded");
}

static Result need_device(int device) {
  TRY(need_driver());
  return device >= 0 && device < device_count
             ? SUCCESS
             : failure(INVALID_DEVICE, "invalid device ordinal %d", device);
}

static Context *current_context(void) {
  return context_depth ? context_stack[context_depth - 1] : NULL;
}

static Result need_context(void) {
  TRY(need_driver());
  if (!current_context())
    return failure(INVALID_CONTEXT, "no context is current");
  return current_context()->references
             ? SUCCESS
             : failure(INVALID_CONTEXT, "the current context has been released");
}

Result cuInit(unsigned flags) {
  LOCK();
  if (flags)
    return failure(INVALID_VALUE, "cuInit takes no flags");
  const char *list = getenv("STANDIN_GPUS");
  device_count = 0;
  for (const char *at = list ? list : "90"; *at;) {
    char *end;
    long capability = strtol(at, &end, 10);
    if (capability < 10 || capability > 999 || device_count == MAX_DEVICES) {
      device_count = 0;
      return failure(INVALID_VALUE, "STANDIN_GPUS is '%s', not a list such as '100,80'", list);
    }
    contexts[device_count++].capability = (int)capability;
    at = end + (*end == ',');
  }
  return device_count ? SUCCESS : failure(NO_DEVICE, "no CUDA-capable device is detected");
}

Result cuDeviceGet(int *device, int ordinal) {
  LOCK();
  TRY(need_device(ordinal));
  *device = ordinal;
  return SUCCESS;
}

Result cuDeviceGetCount(int *count) {
  LOCK();
  TRY(need_driver());
  *count = device_count;
  return SUCCESS;
}

Result cuDeviceGetAttribute(int *value, int attribute, int device) {
  LOCK();
  TRY(need_device(device));
  if (attribute != CAPABILITY_MAJOR && attribute != CAPABILITY_MINOR)
    return failure(INVALID_VALUE, "the stand-in lacks device attribute %d", attribute);
  int capability = contexts[device].capability;
  *value = attribute == CAPABILITY_MAJOR ? capability / 10 : capability % 10;
  return SUCCESS;
}

Result cuDeviceGetName(char *name, int size, int device) {
  LOCK();
  TRY(need_device(device));
  if (size <= 0)
    return failure(INVALID_VALUE, "there is no room for the name");
  snprintf(name, size, "Stand-in sm_%d", contexts[device].capability);
  return SUCCESS;
}

Result cuDevicePrimaryCtxRetain(Context **context, int device) {
  LOCK();
  TRY(need_device(device));
  contexts[device].references++;
  *context = &contexts[device];
  return SUCCESS;
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  LOCK();
  TRY(need_device(device));
  if (!contexts[device].references)
    return failure(INVALID_CONTEXT, "the context of device %d is not retained", device);
  contexts[device].references--;
  return SUCCESS;
}

Result cuCtxGetCurrent(Context **context) {
  LOCK();
  TRY(need_driver());
  *context = current_context();
  return SUCCESS;
}

Result cuCtxPushCurrent_v2(Context *context) {
  LOCK();
  TRY(need_driver());
  if (context_depth == MAX_CONTEXT_DEPTH)
    return failure(INVALID_VALUE, "%d contexts were pushed and not popped", context_depth);
  for (int device = 0; device < device_count; device++) {
    if (context == &contexts[device]) {
      context_stack[context_depth++] = context;
      return SUCCESS;
    }
  }
  return failure(INVALID_CONTEXT, "invalid device context");
}

Result cuCtxPopCurrent_v2(Context **context) {
  if (!context_depth)
    return failure(INVALID_CONTEXT, "no context is current");
  if (context)
    *context = current_context();
  context_depth--;
  return SUCCESS;
}

/// Fills the error log, if the options give one, and replaces its size with the length used.
static void write_log(const char *text, unsigned option_count, const int *options, void **values) {
  char *log = NULL;
  void **size = NULL;
  for (unsigned i = 0; i < option_count; i++) {
    if (options[i] == ERROR_LOG)
      log = values[i];
    else if (options[i] == ERROR_LOG_BYTES)
      size = &values[i];
  }
  if (log && size && *size) {
    snprintf(log, (unsigned)(uintptr_t)*size, "%s", text);
    *size = (void *)strlen(log);
  }
}

Result cuModuleLoadDataEx(Module **module, const void *text, unsigned option_count,
                          const int *options, void **values) {
  LOCK();
  TRY(need_context());
  const char *name = getenv("STANDIN_SABOTAGE");
  Sabotage sabotage = NO_SABOTAGE;
  if (name && strcmp(name, "barrier") == 0)
    sabotage = DROP_BARRIERS;
  else if (name && strcmp(name, "shuffle") == 0)
    sabotage = SPOIL_SHUFFLES;
  else if (name && *name)
    return failure(INVALID_VALUE, "STANDIN_SABOTAGE is '%s', not 'barrier' or 'shuffle'", name);
  allocation_count++;
  Module *loaded = module_create(text, current_context()->capability, sabotage, last_message);
  write_log(loaded ? "" : last_message, option_count, options, values);
  if (!loaded)
    return last_result = INVALID_PTX;
  loaded->context = current_context();
  APPEND(modules, loaded);
  *module = loaded;
  return SUCCESS;
}

static Result find_module(const Module *module, size_t *index) {
  for (*index = 0; *index < modules.count; ++*index)
    if (modules.items[*index] == module)
      return SUCCESS;
  return failure(INVALID_HANDLE, "the module is not loaded");
}

static Result find_owner(const Function *kernel, const Module **owner) {
  for (size_t i = modules.count; i--;) {
    *owner = modules.items[i];
    for (size_t f = 0; f < (*owner)->functions.count; f++)
      if ((*owner)->functions.items[f] == kernel)
        return SUCCESS;
  }
  return failure(INVALID_HANDLE, "the function is in no loaded module");
}

Result cuModuleUnload(Module *module) {
  LOCK();
  size_t index;
  TRY(need_context());
  TRY(find_module(module, &index));
  modules.items[index] = modules.items[--modules.count];
  module_destroy(module);
  return SUCCESS;
}

Result cuModuleGetFunction(Function **kernel, Module *module, const char *name) {
  LOCK();
  size_t index;
  TRY(need_context());
  TRY(find_module(module, &index));
  for (size_t i = 0; i < module->functions.count; i++) {
    Function *function = module->functions.items[i];
    if (function->is_kernel && function->is_defined && strcmp(function->name, name) == 0) {
      *kernel = function;
      return SUCCESS;
    }
  }
  return failure(NOT_FOUND, "the module has no kernel named %s", name);
}

/// Gives the most shared memory that a block can have.
static int shared_bytes_of(const Context *context) {
  int capability = context->capability;
  if (capability == 80 || capability == 87)
    return 163 * 1024;
  return (capability < 80 ? 64 : capability >= 90 && capability < 120 ? 227 : 99) * 1024;
}

Result cuFuncSetAttribute(Function *kernel, int attribute, int value) {
  LOCK();
  const Module *module = NULL;
  TRY(need_context());
  TRY(find_owner(kernel, &module));
  if (attribute != MAX_DYNAMIC_SHARED_BYTES)
    return failure(INVALID_VALUE, "the stand-in lacks function attribute %d", attribute);
  if (value < 0 || value > shared_bytes_of(module->context))
    return failure(INVALID_VALUE, "too much shared memory: %d bytes, and the device has %d", value,
                   shared_bytes_of(module->context));
  kernel->dynamic_shared_limit = value;
  return SUCCESS;
}

static Ranges visible_memory(const Module *module) {
  Ranges memory = {0};
  for (size_t i = 0; i < allowed.count; i++)
    add_range(&memory, allowed.items[i]);
  for (size_t i = 0; i < allocations.count; i++)
    add_range(&memory, allocations.items[i]);
  for (size_t i = 0; i < module->variables.count; i++) {
    const Variable *variable = &module->variables.items[i];
    if (variable->space == GLOBAL)
      add_range(&memory, (Range){variable->address, variable->address + variable->bytes});
  }
  return memory;
}

Result cuLaunchKernel(Function *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      void *stream, void **parameters, void **extra) {
  LOCK();
  const Module *module = NULL;
  TRY(need_context());
  TRY(find_owner(kernel, &module));
  if (module->context != current_context())
    return failure(INVALID_HANDLE, "kernel %s belongs to another context", kernel->name);
  if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1)
    return failure(INVALID_VALUE, "the stand-in runs only one-dimensional grids and blocks");
  if (extra || (kernel->parameters.count && !parameters))
    return failure(INVALID_VALUE, "kernel %s needs an array of parameters", kernel->name);
  if (!grid_x || grid_x > INT32_MAX || !block_x || block_x > MAX_THREADS)
    return failure(INVALID_VALUE, "kernel %s cannot run as %u blocks of %u threads", kernel->name,
                   grid_x, block_x);
  launch_count++;
  last_stream = stream;
  Ranges memory = visible_memory(module);
  Request request = {module,     kernel,       grid_x,
                     block_x,    shared_bytes, shared_bytes_of(module->context),
                     parameters, &memory};
  Result result = run_kernel(&request, &traffic, last_message);
  free(memory.items);
  return result ? last_result = result : SUCCESS;
}

Result cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  LOCK();
  TRY(need_context());
  if (!bytes)
    return failure(INVALID_VALUE, "cuMemAlloc cannot allocate zero bytes");
  void *memory;
  if (posix_memalign(&memory, 256, bytes))
    return failure(OUT_OF_MEMORY, "out of memory");
  allocation_count++;
  *address = (uintptr_t)memset(memory, POISON, bytes);
  add_range(&allocations, (Range){*address, *address + bytes});
  return SUCCESS;
}

Result cuMemFree_v2(uint64_t address) {
  LOCK();
  TRY(need_context());
  if (!address)
    return SUCCESS;
  ptrdiff_t index = find_range(&allocations, address, 1);
  if (index < 0 || allocations.items[index].start != address)
    return failure(INVALID_VALUE, "0x%" PRIx64 " is not an allocation", address);
  allocations.count--;
  memmove(allocations.items + index, allocations.items + index + 1,
          (allocations.count - index) * sizeof(Range));
  free((void *)address);
  return SUCCESS;
}

static Result need_memory(uint64_t address, size_t bytes) {
  TRY(need_context());
  if (bytes && find_range(&allocations, address, bytes) < 0 &&
      find_range(&allowed, address, bytes) < 0)
    return failure(INVALID_VALUE,
                   "stray copy: the %zu bytes at 0x%" PRIx64 " are not device memory", bytes,
                   address);
  return SUCCESS;
}

static Result copy(void *to, const void *from, size_t bytes) {
  if (bytes)
    memmove(to, from, bytes);
  return SUCCESS;
}

Result cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes) {
  LOCK();
  TRY(need_memory(to, bytes));
  synchronization_count++;
  return copy((void *)to, from, bytes);
}

Result cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes) {
  LOCK();
  TRY(need_memory(from, bytes));
  synchronization_count++;
  return copy(to, (void *)from, bytes);
}

Result cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void *stream) {
  LOCK();
  TRY(need_memory(to, bytes));
  TRY(need_memory(from, bytes));
  last_stream = stream;
  return copy((void *)to, (void *)from, bytes);
}

Result cuStreamSynchronize(void *stream) {
  LOCK();
  (void)stream; // All work is done by the time that its call returns.
  TRY(need_context());
  synchronization_count++;
  return SUCCESS;
}

Result cuGetErrorString(Result result, const char **text) {
  *text = !result ? "no error" : result == last_result ? last_message : "an earlier error";
  return SUCCESS;
}

Result cuThreadExchangeStreamCaptureMode(int *mode) {
  if (*mode < 0 || *mode > 2)
    return failure(INVALID_VALUE, "invalid capture mode %d", *mode);
  int previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return SUCCESS;
}

void standin_allow(void *address, size_t bytes) {
  LOCK();
  add_range(&allowed, (Range){(uintptr_t)address, (uintptr_t)address + bytes});
}

void standin_forget(void) {
  LOCK();
  allowed.count = 0;
}

int64_t standin_count(const char *what) {
  LOCK();
  const struct {
    const char *name;
    int64_t value;
  } counts[] = {
      {"launches", launch_count},
      {"allocations", allocation_count},
      {"synchronizations", synchronization_count},
      {"bytes_read", traffic.bytes_read},
      {"bytes_written", traffic.bytes_written},
      {"narrow_reads", traffic.narrow_reads},
  };
  for (size_t i = 0; i < COUNT(counts); i++)
    if (strcmp(what, counts[i].name) == 0)
      return counts[i].value;
  return -1;
}

void *standin_last_stream(void) {
  LOCK();
  return last_stream;
}
