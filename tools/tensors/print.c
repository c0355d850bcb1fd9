// Showing a tensor on a terminal.
#include "tools/tensors/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MAX_PRINTED_IN_FULL = 256, PRINTED_OF_LARGE = 8 };

/// With the fewest digits, from 6, that read back as the same f32, or f64 for that format.
static void print_element(const tensor *source, int64_t index, FILE *stream) {
  double value = qopt_format_load(source->format, source->data, index);
  if (source->format == QOPT_I64) {
    fprintf(stream, "%" PRId64, ((const int64_t *)source->data)[index]);
  } else if (source->format == QOPT_I32) {
    fprintf(stream, "%.0f", value);
  } else if (isnan(value)) {
    fputs("nan", stream);
  } else {
    char text[32];
    for (int digits = 6; digits <= 17; digits++) {
      snprintf(text, sizeof text, "%.*g", digits, value);
      if (source->format == QOPT_F64 ? strtod(text, NULL) == value : strtof(text, NULL) == value)
        break;
    }
    fputs(text, stream);
  }
}

static void print_row(const tensor *source, int64_t start, int64_t length, FILE *stream) {
  for (int64_t i = 0; i < length; i++) {
    fputs(i ? ", " : "  ", stream);
    print_element(source, start + i, stream);
  }
}

static void print_statistics(const tensor *source, FILE *stream) {
  double least = NAN, greatest = NAN, sum = 0;
  int64_t finite = 0;
  for (int64_t i = 0; i < source->count; i++) {
    double value = qopt_format_load(source->format, source->data, i);
    if (isfinite(value)) {
      least = fmin(least, value);
      greatest = fmax(greatest, value);
      sum += value;
      finite++;
    }
  }
  fprintf(stream, "  min %g, max %g, mean %g, %" PRId64 " not finite\n", least, greatest,
          finite ? sum / (double)finite : NAN, source->count - finite);
}

void tensor_print(const tensor *source, FILE *stream) {
  fprintf(stream, "%s: %s[", source->name, qopt_format_name(source->format));
  for (int axis = 0; axis < source->rank; axis++)
    fprintf(stream, "%s%" PRId64, axis ? ", " : "", source->shape[axis]);
  fputs("]\n", stream);
  if (source->count > MAX_PRINTED_IN_FULL) {
    print_row(source, 0, PRINTED_OF_LARGE, stream);
    fputs(", ...\n", stream);
    print_statistics(source, stream);
    return;
  }
  int64_t length = source->rank > 0 ? source->shape[source->rank - 1] : 1;
  for (int64_t start = 0; start < source->count; start += length) {
    print_row(source, start, length, stream);
    fputc('\n', stream);
  }
}
