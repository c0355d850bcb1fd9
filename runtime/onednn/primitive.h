// What the parts of the bridge share.
#pragma once

#include "runtime/onednn/bridge.h"

#include <dnnl.h>

QOPT_API extern const qopt_onednn_bridge qopt_onednn;

/// The CPU engine, which lives as long as the process. NULL if oneDNN could not make it.
dnnl_engine_t qopt_dnnl_engine(void);

/// Reports a failure of oneDNN to `act`.
QOPT_MUST_USE qopt_status qopt_dnnl_check(dnnl_status_t status, const char *act);

/// Creates the primitive, unless oneDNN has only a reference implementation: those are slower than
/// any of qopt's kernels. Destroys `description` either way.
dnnl_status_t qopt_dnnl_create(dnnl_primitive_desc_t description, dnnl_primitive_t *primitive);

bool qopt_dnnl_has_tiles(bool is_integer);
QOPT_MUST_USE qopt_status qopt_dnnl_multiply_tile(const qopt_onednn_tile *tile);
QOPT_MUST_USE qopt_status qopt_dnnl_convolve(const qopt_general_conv_call *call);
