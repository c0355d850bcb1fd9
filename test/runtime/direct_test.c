// Convolutions that read their windows in place, against plain sums.
#include "runtime/status.h"
#include "test/runtime/conv_support.h"

#include <stdlib.h>

/// With the lowest zero point, the first windows stage the weights. Each height has its own loop.
static void few_windows_of_several_chunks(void **state) {
  (void)state;
  static const struct {
    qopt_format format;
    int32_t zero_point;
  } images[] = {{QOPT_U8, 0}, {QOPT_U8, 1}, {QOPT_I8, -128}, {QOPT_I8, 0}};
  for (int i = 0; i < QOPT_COUNT(images); i++)
    for (int64_t width = 1; width <= 9; width++) {
      convolution conv = convolution_create((geometry){1, 1, width, 132, 70, {3, 1, 1, 1}},
                                            images[i].format, &images[i].zero_point);
      assert_false(qopt_conv_uses_winograd(&conv.call, current_isa()));
      check_convolution(&conv.call);
      convolution_destroy(&conv);
    }
}

int main(void) {
  setenv("QOPT_ONEDNN", "never", 1);
  const struct CMUnitTest tests[] = {cmocka_unit_test(few_windows_of_several_chunks)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
