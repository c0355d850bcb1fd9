// The one table of number formats, and the scalar definition of each.
#pragma once

#include <qopt/runtime.h>

enum { QOPT_FORMAT_COUNT = QOPT_E8M0 + 1 };

/// Which codes of a float format are not finite numbers.
typedef enum qopt_specials {
  QOPT_SPECIALS_NONE,
  QOPT_SPECIALS_IEEE,         ///< The top exponent holds Inf and NaN.
  QOPT_SPECIALS_NAN_ALL_ONES, ///< The largest magnitude is NaN; there is no Inf.
  QOPT_SPECIALS_NAN_NEG_ZERO, ///< The code of -0 is NaN; there is no Inf.
} qopt_specials;

typedef struct qopt_format_info {
  const char *name;
  int bits;
  int dlpack_code;
  bool is_float;
  bool is_signed;
  double min, max; ///< The finite range.
  int mantissa_bits;
  int bias;
  qopt_specials specials;
} qopt_format_info;

QOPT_API const qopt_format_info *qopt_format_describe(qopt_format format);

static inline bool qopt_format_is_float(qopt_format format) {
  return qopt_format_describe(format)->is_float;
}
static inline int qopt_format_bits(qopt_format format) {
  return qopt_format_describe(format)->bits;
}

/// The value of `code`, whose bits above the format's width are ignored.
QOPT_API double qopt_format_decode(qopt_format format, uint64_t code);
/// The code of `value`, zero-extended. See qopt_format_store.
QOPT_API uint64_t qopt_format_encode(qopt_format format, double value, bool saturate);
/// An integer format's `code` as a number, which is exact for 64 bits too.
QOPT_API int64_t qopt_format_decode_int(qopt_format format, uint64_t code);

/// Element `index` of a dense buffer, zero-extended.
QOPT_API uint64_t qopt_code_load(qopt_format format, const void *data, int64_t index);
QOPT_API void qopt_code_store(qopt_format format, void *data, int64_t index, uint64_t code);
