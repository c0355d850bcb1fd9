#include "runtime/onednn/bridge.h"
#include "runtime/status.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static const qopt_onednn_bridge *loaded;
static char reason[512];

static void load(void) {
  Dl_info runtime;
  const char *own_path = dladdr(reason, &runtime) ? runtime.dli_fname : "";
  const char *slash = strrchr(own_path, '/');
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*slibqopt_onednn.so", slash ? (int)(slash + 1 - own_path) : 0,
           own_path);

  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const qopt_onednn_bridge *bridge = library ? dlsym(library, "qopt_onednn") : NULL;
  if (!bridge)
    snprintf(reason, sizeof reason, "%s", dlerror());
  else if (bridge->version != QOPT_ONEDNN_VERSION)
    snprintf(reason, sizeof reason, "libqopt_onednn.so has version %d, not %d", bridge->version,
             QOPT_ONEDNN_VERSION);
  else
    loaded = bridge;
}

qopt_status qopt_onednn_load(const qopt_onednn_bridge **bridge) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  *bridge = loaded;
  return loaded ? QOPT_OK : qopt_fail(QOPT_UNSUPPORTED, "cannot load oneDNN: %s", reason);
}
