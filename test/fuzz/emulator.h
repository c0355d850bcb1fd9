// Checking code for Arm on another CPU. The compiler and the evaluator run here. Each module is
// saved as a library, which test/arm/guest.c loads and calls under QEMU.
#pragma once

#include "runtime/exec/cpu.h"

#include <limits.h>

/// From now on, code for Arm runs on an emulated CPU with just `level`. `build` is the folder of a
/// build for AArch64.
void emulate(const char *build, qopt_isa level);

/// Whether `entry` is one of such a module, which only call_emulated can run.
bool is_emulated(const qopt_entry *entry);
QOPT_MUST_USE qopt_status call_emulated(const qopt_entry *entry, const DLTensor *inputs,
                                        int num_inputs, const DLTensor *outputs, int num_outputs);

// ---- What goes through the pipes. Both architectures lay these out alike. ----

/// A guest_tensor and its bytes follow for each input and output.
typedef struct guest_request {
  char library[PATH_MAX];
  int32_t entry, threads, num_inputs, num_outputs;
} guest_request;

typedef struct guest_tensor {
  DLDataType type;
  int32_t rank;
  int64_t shape[QOPT_MAX_RANK];
} guest_tensor;

/// The bytes of each input and output follow.
typedef struct guest_reply {
  int32_t status;
  char message[512];
} guest_reply;
