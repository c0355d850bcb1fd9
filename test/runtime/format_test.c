#include "runtime/format.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void every_code_survives_decoding_and_encoding(void **state) {
  (void)state;
  for (qopt_format format = QOPT_I4; format <= QOPT_E8M0; format++) {
    int bits = qopt_format_bits(format);
    for (uint64_t code = 0; bits <= 16 && code < UINT64_C(1) << bits; code++) {
      double value = qopt_format_decode(format, code);
      uint64_t back = qopt_format_encode(format, value, false);
      if (isnan(value))
        assert_true(isnan(qopt_format_decode(format, back)));
      else
        assert_int_equal(back, code);
    }
  }
}

static void the_largest_codes_are_those_of_the_specifications(void **state) {
  (void)state;
  assert_int_equal(qopt_format_encode(QOPT_E4M3, 448, false), 0x7E);
  assert_int_equal(qopt_format_encode(QOPT_E5M2, 57344, false), 0x7B);
  assert_int_equal(qopt_format_encode(QOPT_E4M3FNUZ, 240, false), 0x7F);
  assert_int_equal(qopt_format_encode(QOPT_E5M2FNUZ, 61440, false), 0x80);
  assert_int_equal(qopt_format_encode(QOPT_E2M1, -INFINITY, false), 0xF);
  assert_int_equal(qopt_format_encode(QOPT_E8M0, 3, false), 129);
}

static void nibbles_fill_bytes_from_the_low_end(void **state) {
  (void)state;
  uint8_t bytes[2] = {0};
  assert_int_equal(qopt_format_bytes(QOPT_I4, 3), sizeof bytes);
  for (int i = 0; i < 3; i++)
    qopt_format_store(QOPT_I4, bytes, i, i + 1, false);
  assert_memory_equal(bytes, ((uint8_t[]){0x21, 0x03}), 2);
  qopt_format_store(QOPT_I4, bytes, 1, -8, false);
  assert_true(qopt_format_load(QOPT_I4, bytes, 0) == 1 &&
              qopt_format_load(QOPT_I4, bytes, 1) == -8);
}

static void names_and_dlpack_types_identify_formats(void **state) {
  (void)state;
  for (qopt_format format = QOPT_BOOL; format <= QOPT_E8M0; format++) {
    assert_int_equal(qopt_format_from_name(qopt_format_name(format)), format);
    assert_int_equal(qopt_format_from_dlpack(qopt_format_to_dlpack(format)), format);
  }
  assert_int_equal(qopt_format_from_name("fp8"), QOPT_FORMAT_NONE);
  assert_int_equal(qopt_format_from_dlpack((DLDataType){kDLFloat, 32, 4}), QOPT_FORMAT_NONE);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_code_survives_decoding_and_encoding),
      cmocka_unit_test(the_largest_codes_are_those_of_the_specifications),
      cmocka_unit_test(nibbles_fill_bytes_from_the_low_end),
      cmocka_unit_test(names_and_dlpack_types_identify_formats),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
