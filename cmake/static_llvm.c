// Definitions that the linker prefers to those in LLVM's archives and in the C library.
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

// Some of MLIR's passes initialize every target, which would link them all. With these, LLVM
// behaves as if it had been built for X86, AArch64 and NVPTX alone.
#define LEAVE_OUT(target)                                                                          \
  void LLVMInitialize##target##TargetInfo(void) {}                                                 \
  void LLVMInitialize##target##Target(void) {}                                                     \
  void LLVMInitialize##target##TargetMC(void) {}                                                   \
  void LLVMInitialize##target##AsmPrinter(void) {}                                                 \
  void LLVMInitialize##target##AsmParser(void) {}

// NOLINTBEGIN(misc-use-internal-linkage): MLIR calls them.
LEAVE_OUT(AMDGPU)
LEAVE_OUT(ARM)
LEAVE_OUT(AVR)
LEAVE_OUT(BPF)
LEAVE_OUT(Hexagon)
LEAVE_OUT(Lanai)
LEAVE_OUT(LoongArch)
LEAVE_OUT(Mips)
LEAVE_OUT(MSP430)
LEAVE_OUT(PowerPC)
LEAVE_OUT(RISCV)
LEAVE_OUT(Sparc)
LEAVE_OUT(SPIRV)
LEAVE_OUT(SystemZ)
LEAVE_OUT(VE)
LEAVE_OUT(WebAssembly)
LEAVE_OUT(XCore)
LEAVE_OUT(M68k)
LEAVE_OUT(Xtensa)
// NOLINTEND(misc-use-internal-linkage)

/// LLVM names temporary files with this. It is all that would need a glibc newer than 2.34.
uint32_t arc4random(void) {
  uint32_t value;
  return getrandom(&value, sizeof value, 0) == sizeof value ? value : (uint32_t)random();
}
