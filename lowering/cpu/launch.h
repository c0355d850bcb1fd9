// Calling a fused kernel on the CPU, as a launch of its own or as a product's epilogue.
#pragma once

#include "lowering/emit/entry.h"

/// Generates the kernel on first use.
const qopt_kernel_code *qopt_code_of_call(qopt_entry_writer *w, MlirOperation call);
/// The words that kernel.h describes, on the stack.
MlirValue emit_kernel_context(qopt_entry_writer *w, MlirOperation call);
/// Fails the call if the kernel met an index out of range.
void emit_fault_check(qopt_entry_writer *w, MlirOperation call);
