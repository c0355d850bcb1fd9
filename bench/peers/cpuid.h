#pragma once

#include <qopt/runtime.h>

/// From now on this thread sees a CPU without VNNI. Returns false if the CPU cannot trap CPUID.
QOPT_API bool bench_hide_vnni(bool keeps_avx512);
