// Putting weights into an ELF file that LLVM and the linker have made without them.
//
// The file has a small placeholder section for the weights, and finds each at its offset from the
// start of that section. Writing the file moves the section to the end and gives it its true size.
#pragma once

#include "lowering/lowering.h"

#include <qopt/compiler.h>

/// The section in a shared library. The target names the one in an object.
#define QOPT_LIBRARY_WEIGHTS ".qopt.weights"
/// A linker script that gives that section the library's last segment, where it has room to grow.
/// Its %s is the object's section.
#define QOPT_LIBRARY_SCRIPT                                                                        \
  "SECTIONS { " QOPT_LIBRARY_WEIGHTS " ALIGN(0x10000) + 0x10000 : { *(%s) } } INSERT AFTER "       \
  ".bss;\n"

/// The bytes from the start of a weight to the start of the next.
size_t qopt_weight_stride(const qopt_weight *weight);

/// Writes the object or shared library `elf`, and then the weights straight from where they are.
QOPT_MUST_USE qopt_status qopt_write_with_weights(const void *elf, size_t size,
                                                  const qopt_lowered *lowered, qopt_write_fn write,
                                                  void *user);
