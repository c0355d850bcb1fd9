// 3 x 3 convolutions by Winograd's transforms, against plain sums.
#include "runtime/status.h"
#include "test/runtime/conv_support.h"

#include <stdlib.h>

static const struct qopt_conv_axis padded = {3, 1, 1, 1};

static void check_regime(convolution conv, bool uses_winograd) {
  assert_int_equal(qopt_conv_uses_winograd(&conv.call, current_isa()), uses_winograd);
  check_convolution(&conv.call);
  convolution_destroy(&conv);
}

static void check_random(geometry of, qopt_format format, int32_t zero_point, bool uses_winograd) {
  check_regime(convolution_create(of, format, &zero_point), uses_winograd);
}

static void ragged_tiles_channels_and_filters(void **state) {
  (void)state;
  check_random((geometry){3, 12, 11, 96, 9, padded}, QOPT_U8, 3, true);
  check_random((geometry){1, 19, 23, 61, 70, padded}, QOPT_I8, -77, true);
  check_random((geometry){2, 11, 16, 132, 5, padded, true}, QOPT_U8, 255, true);
  check_random((geometry){1, 4, 131, 64, 3, padded}, QOPT_I8, 127, true);
  check_random((geometry){5, 8, 7, 390, 2, padded}, QOPT_U8, 0, true);
}

static void other_paddings(void **state) {
  (void)state;
  check_random((geometry){2, 17, 18, 64, 4, {3, 1, 1, 0}}, QOPT_U8, 9, true); // Read in place.
  check_random((geometry){2, 12, 11, 68, 4, {3, 1, 1, 3}}, QOPT_I8, 0, true);
}

/// Each size of a group of tiles has its own loop.
static void every_number_of_tiles(void **state) {
  (void)state;
  qopt_set_threads(1);
  for (int64_t tiles = 7; tiles <= 14; tiles++)
    check_random((geometry){tiles, 4, 4, 64, 2, padded}, QOPT_U8, 1, true);
  qopt_set_threads(5);
  check_random((geometry){1, 40, 44, 64, 3, padded}, QOPT_U8, 1, true);
  qopt_set_threads(2);
}

/// Each image and filter has only the two extreme codes, laid out by one of these patterns down and
/// one across. They are the signs of the transforms' rows, so every point meets its largest value.
static void nothing_overflows(void **state) {
  (void)state;
  if (sample_period() > 1)
    skip();
  static const char *const pixel_signs[] = {"++++++", "------", "++--++", "+--+++",
                                            "++-+++", "+---++", "+++-++", "+-+-+-"};
  static const char *const tap_signs[] = {"+++", "---", "+-+", "-+-"};
  const int64_t images = QOPT_COUNT(pixel_signs), filters = QOPT_COUNT(tap_signs), channels = 256;
  const geometry of = {images * images, 6, 6, channels, filters * filters, {3, 1, 1, 0}};
  for (int32_t zero_point = 0; zero_point <= 255; zero_point += 255) {
    convolution conv = convolution_create(of, QOPT_U8, &zero_point);
    uint8_t *pixel = conv.image.a.codes, *tap = conv.filters.w.codes;
    for (int64_t i = 0; i < of.images * 36; i++, pixel += channels) {
      bool agree = pixel_signs[i / 36 / images][i / 6 % 6] == pixel_signs[i / 36 % images][i % 6];
      memset(pixel, agree ? 255 : 0, channels);
    }
    for (int64_t i = 0; i < of.filters * 9; i++, tap += channels) {
      bool agree = tap_signs[i / 9 / filters][i / 3 % 3] == tap_signs[i / 9 % filters][i % 3];
      memset(tap, agree ? 127 : -128, channels);
    }
    check_regime(conv, true);
  }
}

static void what_is_left_to_other_kernels(void **state) {
  (void)state;
  check_random((geometry){1, 16, 16, 60, 4, padded}, QOPT_U8, 0, false);
  check_random((geometry){1, 31, 31, 64, 4, {3, 2, 1, 1}}, QOPT_U8, 0, false);
  check_random((geometry){1, 16, 16, 64, 4, {3, 1, 2, 2}}, QOPT_U8, 0, false);
  check_random((geometry){1, 16, 16, 64, 4, {2, 1, 1, 1}}, QOPT_U8, 0, false);
  check_random((geometry){1, 1, 200, 64, 4, padded}, QOPT_U8, 0, false); // Tiles are mostly empty.
  check_random((geometry){1, 3, 3, 64, 4, padded}, QOPT_U8, 0, false);
}

int main(void) {
  setenv("QOPT_ONEDNN", "never", 1);
  qopt_set_threads(2); // The choice depends on them.
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(ragged_tiles_channels_and_filters),
      cmocka_unit_test(other_paddings),
      cmocka_unit_test(every_number_of_tiles),
      cmocka_unit_test(nothing_overflows),
      cmocka_unit_test(what_is_left_to_other_kernels),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
