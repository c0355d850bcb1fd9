// The interface between the runtime and libqopt_onednn.so, which alone links oneDNN. oneDNN is
// large and brings a C++ library of its own, so a process loads it only once a kernel needs it.
#pragma once

#include "runtime/abi.h"

/// totals[rows][64] += a[rows][steps] x w[steps][64], where a step is 32 bits of k.
typedef struct qopt_onednn_tile {
  bool is_integer;     ///< u8 by i8 into i32; otherwise bf16 by bf16 into f32.
  int64_t rows, steps; ///< Steps are a multiple of QOPT_ONEDNN_STEPS.
  int64_t a_row_bytes;
  const void *a, *w;
  void *totals;
} qopt_onednn_tile;

enum { QOPT_ONEDNN_STEPS = 16, QOPT_ONEDNN_COLUMNS = 64 };

/// Raise this with any change to this file.
enum { QOPT_ONEDNN_VERSION = 2 };

/// The bridge exports one of these, as `qopt_onednn`.
typedef struct qopt_onednn_bridge {
  int version;
  /// Whether oneDNN has an optimised implementation of such tiles on this CPU.
  bool (*has_tiles)(bool is_integer);
  /// Runs on the calling thread alone.
  qopt_status (*multiply_tile)(const qopt_onednn_tile *tile);
  /// Opens parallel regions of its own, with qopt_get_threads() threads. No tensor is empty.
  qopt_status (*convolve)(const qopt_general_conv_call *call);
} qopt_onednn_bridge;

/// Loads the bridge from the folder of libqopt_runtime, once. Not for use inside the bridge.
QOPT_API QOPT_MUST_USE qopt_status qopt_onednn_load(const qopt_onednn_bridge **bridge);
