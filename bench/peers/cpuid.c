// Caps a peer that has no switch for it. Linux makes the CPUID instruction trap, in the calling
// thread and those that it starts, and the handler answers as an older CPU would.
#include "bench/peers/cpuid.h"

#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { FEATURES_LEAF = 7, INSTRUCTION_BYTES = 2 };

/// What to hide in the first subleaf. The later ones, with AVX-VNNI and bf16, are hidden whole.
static unsigned hidden_ebx, hidden_ecx, hidden_edx;

static bool set_trapping(bool traps) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, !traps) == 0;
}

static void answer(int signal_number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const uint8_t *code = (const uint8_t *)registers[REG_RIP]; // NOLINT(performance-no-int-to-ptr)
  if (info->si_code != SI_KERNEL || code[0] != 0x0F || code[1] != 0xA2) {
    signal(signal_number, SIG_DFL); // A real fault, which now happens again.
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], eax, ebx, ecx, edx;
  set_trapping(false);
  __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
  set_trapping(true);
  bool is_features = leaf == FEATURES_LEAF, is_later = is_features && subleaf > 0;
  registers[REG_RAX] = is_later ? 0 : eax;
  registers[REG_RBX] = is_later ? 0 : ebx & ~(is_features ? hidden_ebx : 0);
  registers[REG_RCX] = is_later ? 0 : ecx & ~(is_features ? hidden_ecx : 0);
  registers[REG_RDX] = is_later ? 0 : edx & ~(is_features ? hidden_edx : 0);
  registers[REG_RIP] += INSTRUCTION_BYTES;
}

bool bench_hide_vnni(bool keeps_avx512) {
  const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL;
  hidden_ebx = bit_AVX512IFMA | (keeps_avx512 ? 0 : avx512);
  hidden_ecx = bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG |
               bit_AVX512VPOPCNTDQ | bit_GFNI;
  hidden_edx = 0xFU << 22; // AMX and AVX-512 FP16.
  struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
  return sigaction(SIGSEGV, &action, NULL) == 0 && set_trapping(true);
}
