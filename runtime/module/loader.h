// Opening a saved library as it is on disk now, whatever was loaded from that path before.
#pragma once

#include <qopt/runtime.h>

/// Gives a handle for dlsym and dlclose.
QOPT_MUST_USE qopt_status qopt_open_library(const char *path, void **library);
