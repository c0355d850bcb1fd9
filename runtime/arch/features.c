#include "runtime/arch/features.h"

#if defined(__x86_64__)

#include <cpuid.h>

qopt_cpu_features qopt_cpu_detect_features(void) {
  // The builtin also checks that the OS saves the registers, but older ones lack these three names.
  const unsigned amx_bits = 1U << 22 | 1U << 24 | 1U << 25;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  bool avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
  bool amx = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & amx_bits) == amx_bits;
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && f16c;
  bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");

  uint64_t mask = avx2 ? QOPT_X86_AVX2 : 0;
  mask |= avx_vnni ? QOPT_X86_AVX_VNNI : 0;
  mask |= avx512 ? QOPT_X86_AVX512 : 0;
  mask |= __builtin_cpu_supports("avx512vnni") ? QOPT_X86_AVX512_VNNI : 0;
  mask |= __builtin_cpu_supports("avx512bf16") ? QOPT_X86_AVX512_BF16 : 0;
  mask |= __builtin_cpu_supports("avx512vbmi") ? QOPT_X86_AVX512_VBMI : 0;
  mask |= amx ? QOPT_X86_AMX : 0;
  return (qopt_cpu_features){QOPT_CPU_X86_64, mask};
}

bool qopt_cpu_is_intel(void) {
  return __builtin_cpu_is("intel");
}

#elif defined(__aarch64__)

#include <sys/auxv.h>

qopt_cpu_features qopt_cpu_detect_features(void) {
  uint64_t mask = getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? QOPT_ARM_DOTPROD : 0;
  mask |= getauxval(AT_HWCAP2) & HWCAP2_I8MM ? QOPT_ARM_I8MM : 0;
  mask |= getauxval(AT_HWCAP2) & HWCAP2_BF16 ? QOPT_ARM_BF16 : 0;
  return (qopt_cpu_features){QOPT_CPU_AARCH64, mask};
}

bool qopt_cpu_is_intel(void) {
  return false;
}

#else
#error "qopt does not know how to find this architecture's features"
#endif
