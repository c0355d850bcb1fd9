// Opening modules and reading their interface.
#include "runtime/module/module.h"

#include "runtime/exec/cpu.h"
#include "runtime/gpu/code.h"
#include "runtime/memory.h"
#include "runtime/module/loader.h"
#include "runtime/module/slow_paths.h"
#include "runtime/status.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct loaded_module {
  qopt_module module;
  void *library;
} loaded_module;

static void close_library(const qopt_module *module) {
  loaded_module *loaded = (loaded_module *)module;
  dlclose(loaded->library);
  free(loaded);
}

static qopt_status check_version(const qopt_module *module) {
  if (module->version > QOPT_MODULE_VERSION)
    return qopt_fail(QOPT_UNSUPPORTED,
                     "the module has interface version %" PRId64
                     ", but this runtime reads up to %d; upgrade qopt",
                     module->version, QOPT_MODULE_VERSION);
  return QOPT_OK;
}

static qopt_status adopt_library(void *library, const qopt_module **module) {
  const qopt_module *(*get_module)(void) = NULL;
  *(void **)&get_module = dlsym(library, QOPT_MODULE_SYMBOL);
  if (!get_module)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "not a library written by qopt-compile");
  QOPT_TRY(check_version(get_module()));
  loaded_module *loaded = malloc(sizeof *loaded);
  if (!loaded)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
  *loaded = (loaded_module){.library = library};
  memcpy(&loaded->module, get_module(), offsetof(qopt_module, gpu));
  loaded->module.gpu = qopt_module_gpu_code(get_module());
  if (loaded->module.gpu)
    loaded->module.gpu->num_handles++;
  loaded->module.release = close_library;
  *module = &loaded->module;
  return QOPT_OK;
}

qopt_status qopt_module_load(const char *path, const qopt_module **module) {
  void *library;
  QOPT_TRY(qopt_open_library(path, &library));
  qopt_status status = adopt_library(library, module);
  if (status == QOPT_OK)
    return QOPT_OK;
  dlclose(library);
  return qopt_fail(status, "%s: %s", path, qopt_last_error());
}

void qopt_module_unload(const qopt_module *module) {
  if (!module || !module->release)
    return;
  qopt_forget_slow_paths(module);
  if (qopt_module_gpu_code(module))
    qopt_gpu_release(module->gpu);
  module->release(module);
}

const char *qopt_module_report(const qopt_module *module) {
  return qopt_report_with_slow_paths(module);
}

int qopt_module_gpu(const qopt_module *module) {
  return qopt_module_gpu_code(module) ? (int)module->gpu->architecture : 0;
}

const char *qopt_module_entry_name(const qopt_module *module, int index) {
  return index >= 0 && index < module->num_entries ? module->entries[index].name : NULL;
}

qopt_status qopt_module_entry(const qopt_module *module, const char *name,
                              const qopt_entry **entry) {
  QOPT_TRY(check_version(module));
  qopt_isa here;
  QOPT_TRY(qopt_isa_current(&here));
  if (!qopt_cpu_has((qopt_isa)module->isa))
    return qopt_fail(QOPT_UNSUPPORTED,
                     "the module was compiled for %s, which this CPU lacks; recompile it with "
                     "--cpu=%s",
                     qopt_isa_name((qopt_isa)module->isa), qopt_isa_name(here));
  for (int64_t i = 0; i < module->num_entries; i++) {
    if (!name || strcmp(module->entries[i].name, name) == 0) {
      *entry = &module->entries[i];
      return QOPT_OK;
    }
  }
  if (!name)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "the module has no public function");
  return qopt_fail(QOPT_INVALID_ARGUMENT, "the module has no entry named '%s'", name);
}

int qopt_entry_num_inputs(const qopt_entry *entry) {
  return (int)entry->num_inputs;
}

int qopt_entry_num_outputs(const qopt_entry *entry) {
  return (int)entry->num_outputs;
}

const qopt_tensor_spec *qopt_entry_input(const qopt_entry *entry, int index) {
  return index >= 0 && index < entry->num_inputs ? &entry->tensors[index] : NULL;
}

const qopt_tensor_spec *qopt_entry_output(const qopt_entry *entry, int index) {
  return index >= 0 && index < entry->num_outputs ? &entry->tensors[entry->num_inputs + index]
                                                  : NULL;
}

const char *qopt_entry_size_name(const qopt_entry *entry, int index) {
  return index >= 0 && index < entry->num_sizes ? entry->sizes[index].name : NULL;
}

qopt_status qopt_fail_range(const char *what, int64_t value, int64_t limit) {
  return qopt_fail(QOPT_INVALID_ARGUMENT, "%s %" PRId64 " is not in [0, %" PRId64 ")", what, value,
                   limit);
}

qopt_status qopt_fail_too_large(double elements) {
  return qopt_fail(QOPT_OUT_OF_MEMORY,
                   "cannot allocate a tensor of %.3g elements; the limit is 2^48", elements);
}

qopt_status qopt_locate_failure(qopt_status status, const char *place) {
  return status == QOPT_OK || !*place ? status
                                      : qopt_fail(status, "%s: %s", place, qopt_last_error());
}

qopt_status qopt_call_workspace(size_t bytes, void **workspace) {
  *workspace = qopt_workspace(QOPT_WORKSPACE_CALL, bytes);
  return *workspace ? QOPT_OK : QOPT_OUT_OF_MEMORY;
}
