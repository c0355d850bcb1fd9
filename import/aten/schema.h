// The leaves of PyTorch's export schema: dtypes, sizes and tensor metadata.
// Any json_t here may be NULL or of the wrong kind.
#pragma once

#include "dialect/shape.h"

#include <jansson.h>

/// The major version of the schema that this reader follows.
enum { ATEN_SCHEMA_VERSION = 8 };

/// The string at `key`, or "".
const char *aten_text(const json_t *object, const char *key);
/// The member that a union has set, whose name goes to `*tag`; NULL and "" if there is none.
json_t *aten_union(const json_t *object, const char **tag);

/// QOPT_FORMAT_NONE for a ScalarType that qopt lacks.
qopt_format aten_read_dtype(const json_t *scalar_type);
/// A number or a SymPy expression. QOPT_DIM_INVALID if a qopt_dim cannot hold it.
qopt_dim aten_read_size(MlirContext mlir, const json_t *sym_int);
/// The same for the expression that starts at `*at`, which it moves past.
qopt_dim aten_parse_size(MlirContext mlir, const char **at);

typedef struct aten_meta {
  qopt_format format;
  qopt_shape shape;
  qopt_dim strides[QOPT_MAX_RANK]; ///< Each may be QOPT_DIM_INVALID, like the offset.
  qopt_dim offset;
  bool is_complex; ///< The rest then describes its parts: see complex.h.
} aten_meta;

/// Returns why qopt cannot have such a tensor, or NULL if it can.
const char *aten_read_meta(MlirContext mlir, const json_t *tensor_meta, aten_meta *meta);
bool aten_is_contiguous(const aten_meta *meta);

/// Finds the graph input and the stored name of a parameter, buffer or constant in an InputSpec.
bool aten_read_stored_input(const json_t *spec, const char **input, const char **stored);

/// "layers.0.q_proj/mm", at the innermost line of the stack trace that is not PyTorch's own.
MlirLocation aten_read_location(MlirContext mlir, const json_t *node, const char *name);
