// One weight of a module: first the constants that it is made from, and later its bytes.
#pragma once

#include "dialect/context.h"
#include "dialect/library.h"

/// A constant or splat that a weight is made from.
typedef struct qopt_weight_part {
  qopt_format format;  ///< QOPT_FORMAT_NONE if the weight has no such part.
  int64_t count;       ///< The elements of the whole constant.
  size_t offset;       ///< The byte of the constant at which the weight starts to read.
  MlirAttribute value; ///< The constant's attribute.
  const char *data;    ///< The constant's elements, or NULL for a splat.
  uint64_t code;       ///< A splat's element.
} qopt_weight_part;

typedef enum qopt_weight_form {
  QOPT_WEIGHT_PLAIN,   ///< The whole of one constant, as it is.
  QOPT_WEIGHT_MATRIX,  ///< Packed for `conv.matmul`.
  QOPT_WEIGHT_FILTERS, ///< Packed for `conv`.
  QOPT_WEIGHT_EXPERTS  ///< Each of `experts` packed for `conv.matmul`.
} qopt_weight_form;

enum { QOPT_WEIGHT_PARTS = 3 };

/// Data that compiled code reads through its module's weight table.
typedef struct qopt_weight {
  const void *data; ///< NULL until qopt_make_weight. It then lives as long as the context.
  size_t bytes;
  bool is_borrowed; ///< `data` is the constant's own memory.
  qopt_weight_form form;
  qopt_conv conv;
  qopt_batch_axis experts;
  int64_t strides[4];                        ///< The codes' strides, in elements.
  qopt_weight_part parts[QOPT_WEIGHT_PARTS]; ///< Codes, scales and zero points.
  MlirLocation location;                     ///< For messages.
} qopt_weight;

static inline size_t qopt_part_bytes(const qopt_weight_part *part) {
  return part->format ? qopt_format_bytes(part->format, part->count) : 0;
}

/// Sets `weight->data`. A plain constant is read where it lies if `can_borrow` is set. Any other
/// weight goes into the weight store, and needs its parts no longer.
QOPT_MUST_USE qopt_status qopt_make_weight(qopt_context *context, qopt_weight *weight,
                                           bool can_borrow);
