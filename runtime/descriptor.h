// Descriptors: quantizers of whole matrices, as immutable values with a text form.
//
//   qopt.quantizer/1 format=e4m3 block=1x32 scale_format=e8m0 rule=mx_rceil
//
// The text lists the fields that differ from their defaults, in the order of the field table. So
// equal descriptors have equal text and hash in every process, even after fields are added.
#pragma once

#include "runtime/quantizer.h"

enum { QOPT_DESCRIPTOR_VERSION = 1, QOPT_HADAMARD_SIZE = 16 };

typedef struct qopt_descriptor_text {
  char text[768];
} qopt_descriptor_text;

/// Reads fields in any order, and checks the outcome.
QOPT_API QOPT_MUST_USE qopt_status qopt_descriptor_parse(const char *text, qopt_quantizer *q);
qopt_descriptor_text qopt_descriptor_print(const qopt_quantizer *q);
/// Parses and prints, for callers that never see the struct.
QOPT_API QOPT_MUST_USE qopt_status qopt_descriptor_canonicalize(const char *text,
                                                                qopt_descriptor_text *canonical);

/// Fails, with the reason, unless `q` says in full how to quantize a matrix.
QOPT_MUST_USE qopt_status qopt_descriptor_check(const qopt_quantizer *q);

/// Whether it needs numbers that only a checkpoint has: a static scale, or a tensor scale.
static inline bool qopt_descriptor_is_calibrated(const qopt_quantizer *q) {
  return q->tensor_scale || (q->format && q->rule == QOPT_RULE_GIVEN && q->apply != QOPT_MULTIPLY);
}

bool qopt_descriptor_equal(const qopt_quantizer *a, const qopt_quantizer *b);
/// FNV-1a, of the text of a descriptor or a recipe.
QOPT_API uint64_t qopt_text_hash(const char *text);
