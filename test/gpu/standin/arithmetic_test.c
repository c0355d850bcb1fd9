// Checks instructions at the edges where PTX differs from C, against values worked out from its
// manual.
#include "test_support.h"

#include <inttypes.h>
#include <stdio.h>

/// The code leaves its result in %h0, %r0 or %d0.
typedef struct {
  const char *code;
  uint64_t expected;
} Case;

static void check(const char *store, const Case *cases) {
  for (; cases->code; cases++) {
    char body[512];
    snprintf(body, sizeof body, "%s; st.global.b64 [%%words], 0; %s;", cases->code, store);
    expect_success(run((Kernel){body}));
    uint64_t result = (uint64_t)words[1] << 32 | words[0];
    if (result != cases->expected)
      fail_msg("%s gave 0x%" PRIx64 ", not 0x%" PRIx64, cases->code, result, cases->expected);
  }
}

#define CHECK_16(...) check("st.global.b16 [%words], %h0", (const Case[]){__VA_ARGS__, {0}})
#define CHECK_32(...) check("st.global.b32 [%words], %r0", (const Case[]){__VA_ARGS__, {0}})
#define CHECK_64(...) check("st.global.b64 [%words], %d0", (const Case[]){__VA_ARGS__, {0}})

static void integers(void **state) {
  (void)state;
  CHECK_32(
      {"shl.b32 %r0, 1, 32", 0}, {"shr.u32 %r0, -1, 64", 0}, {"shr.s32 %r0, -8, 200", 0xFFFFFFFF},
      {"div.s32 %r0, -7, 2", 0xFFFFFFFD}, {"rem.s32 %r0, -7, 2", 0xFFFFFFFF},
      {"div.u32 %r0, -1, 2", 0x7FFFFFFF}, {"mul.hi.s32 %r0, -1, 2", 0xFFFFFFFF},
      {"mul.hi.u32 %r0, -1, 2", 1}, {"min.u32 %r0, -1, 2", 2}, {"min.relu.s32 %r0, -1, 2", 0},
      {"add.s16x2 %r0, 0x1FFFF, 0x10001", 0x20000}, {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
      {"shf.r.clamp.b32 %r0, 5, 7, 40", 7}, {"bfe.s32 %r0, 0xF0, 4, 4", 0xFFFFFFFF},
      {"bfe.u32 %r0, -1, 28, 8", 15}, {"bfi.b32 %r0, 0xFAB, 0x10001, 4, 8", 0x10AB1},
      {"prmt.b32 %r0, 0x80112233, 0x44556677, 0xB740U", 0xFF447733}, {"clz.b32 %r0, 0", 32},
      {"popc.b32 %r0, -1", 32}, {"cvt.s32.s8 %r0, 0x180", 0xFFFFFF80},
      {"cvt.sat.u8.s32 %r0, 300", 255}, {"cvt.sat.s8.s32 %r0, -300", 0xFFFFFF80},
      {"mov.b32 {%h1, %h2}, 0x11112222; mov.b32 %r0, {%h2, %h1}", 0x22221111},
      {"setp.lt.s16 %p0, 0x8000, 1; not.pred %p1, %p0; selp.b32 %r0, 3, 4, %p1", 4});
  CHECK_64({"mul.wide.s32 %d0, -2, 3", -UINT64_C(6)}, {"mul.hi.u64 %d0, -1, -1", -UINT64_C(2)},
           {"div.s64 %d0, 0x8000000000000000, -1", 0x8000000000000000});
}

static void floats(void **state) {
  (void)state;
  CHECK_32({"add.rn.f32 %r0, 0fFFC00001, 0f3F800000", 0x7FFFFFFF},
           {"mul.rn.f32 %r0, 0f7F800000, 0f00000000", 0x7FFFFFFF},
           {"mul.rn.f32 %r0, 0f00000003, 0f3F000000", 2},
           {"div.rn.f32 %r0, 0f3F800000, 0f40400000", 0x3EAAAAAB},
           {"sqrt.rn.f32 %r0, 0f40000000", 0x3FB504F3},
           {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
           {"max.f32 %r0, 0f7FC00000, 0fBF800000", 0xBF800000},
           {"max.NaN.f32 %r0, 0f7FC00000, 0fBF800000", 0x7FFFFFFF},
           {"max.f32 %r0, 0f80000000, 0f00000000", 0},
           {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
           {"max.f32 %r0, 0f3F800000, 0f40000000, 0f40400000", 0x40400000},
           {"copysign.f32 %r0, 0f80000000, 0f3F800000", 0xBF800000},
           {"setp.ne.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p0", 2},
           {"setp.neu.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p0", 1},
           {"setp.lt.f16x2 %p0|%p1, 0x00003C00, 0x3C000000; selp.b32 %r0, 1, 2, %p1", 1},
           {"sub.rn.f32.bf16 %r0, 0x4040, 0f3F800000", 0x40000000},
           {"fma.rn.f32.f16 %r0, 0x4000, 0x4200, 0f3F800000", 0x40E00000},
           {"mul.rn.bf16x2 %r0, 0x7F804000, 0x00004040", 0x7FFF40C0});
  // The product is a tie, which an addend far below a double's last place breaks.
  CHECK_16({"fma.rn.bf16 %h0, 0x3F81, 0x3FC0, 0x8001", 0x3FC1},
           {"fma.rn.bf16 %h0, 0x3F81, 0x3FC0, 0", 0x3FC2});
  CHECK_64({"add.rn.f32x2 %d0, 0x3F80000040000000, 0x3F80000040000000", 0x4000000040800000},
           {"rcp.rn.f64 %d0, 0d4008000000000000", 0x3FD5555555555555});
}

static void conversions(void **state) {
  (void)state;
  CHECK_32(
      {"cvt.rzi.s32.f32 %r0, 0f4F000000", 0x7FFFFFFF}, {"cvt.rzi.u32.f32 %r0, 0fBF800000", 0},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rzi.s32.f64 %r0, 0d7FF8000000000000", 0x80000000},
      {"cvt.rni.s32.f32 %r0, 0f40200000", 2}, {"cvt.rpi.f32.f32 %r0, 0fBF000000", 0x80000000},
      {"cvt.rn.f32.s32 %r0, 16777219", 0x4B800002}, {"cvt.rz.f32.s32 %r0, 16777219", 0x4B800001},
      {"cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5F000001}, {"cvt.f32.f16 %r0, 1", 0x33800000},
      {"cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F818000", 0x3F803F82},
      {"cvt.rn.f16x2.e4m3x2 %r0, 0xFF7E", 0x7FFF5F00},
      {"cvt.rn.f16x2.e5m2x2 %r0, 0xFC01", 0xFC000100});
  CHECK_16({"cvt.rn.f16.f32 %h0, 0fFFC00000", 0x7FFF}, {"cvt.rn.bf16.f32 %h0, 0fFFC00000", 0x7FFF},
           {"cvt.rn.f16.f32 %h0, 0f477FF000", 0x7C00}, {"cvt.rz.f16.f32 %h0, 0f7F000000", 0x7BFF},
           {"cvt.rn.f16.f32 %h0, 0f33000000", 0}, {"cvt.rm.f16.f32 %h0, 0f80000001", 0x8001},
           {"cvt.rn.satfinite.e4m3x2.f32 %h0, 0fFF800000, 0fFFC00000", 0xFE7F},
           {"cvt.rn.satfinite.e4m3x2.f32 %h0, 0f43F00000, 0f3B400000", 0x7E02},
           {"cvt.rn.satfinite.e5m2x2.f32 %h0, 0f7F800000, 0f80000000", 0x7B80},
           {"{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, 0fFFC00000, 0fC0A00000; cvt.u16.u8 "
            "%h1, pair; } mov.b16 %h0, %h1",
            0x7E});
  CHECK_64({"cvt.rzi.s64.f32 %d0, 0f7FC00000", 0x8000000000000000},
           {"cvt.rzi.u64.f32 %d0, 0f5F800000", UINT64_MAX});
}

static void refusals(void **state) {
  (void)state;
  static const struct {
    Kernel kernel;
    const char *message;
  } cases[] = {
      {{"ex2.approx.f32 %r0, %r1;"}, "forbids 'ex2.approx.f32'"},
      {{"add.rn.ftz.f32 %r0, %r1, %r1;"}, "forbids 'add.rn.ftz.f32'"},
      {{"div.full.f32 %r0, %r1, %r1;"}, "forbids 'div.full.f32'"},
      {{"mul.f32 %r0, %r1, %r1;"}, "forbids 'mul.f32'"},
      {{"sub.bf16x2 %r0, %r1, %r1;"}, "forbids 'sub.bf16x2'"},
      {{"sad.u32 %r0, %r1, %r1, %r1;"}, "PTX line 8: unknown instruction 'sad.u32'"},
      {{"add.sat.s32 %r0, %r1, %r1;"}, "unknown instruction 'add.sat.s32'"},
      {{"cvt.rn.e4m3x2.f32 %h0, %r1, %r1;"}, "unknown instruction"},
      {{"cvt.rn.satfinite.e4m3x2.f32 %h0, %r1, %r1;", .target = "sm_80"}, "needs sm_89"},
      {{"mov.b32 %r8, 0;"}, "unknown name '%r8'"},
      {{"bra nowhere;"}, "unknown label 'nowhere'"},
      {{"call.uni sinf;", .declarations = ".extern .func sinf();"}, "sinf is not defined"},
      {{"{"}, "ends early"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    expect_failure(run(cases[i].kernel), INVALID_PTX, cases[i].message);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(integers), cmocka_unit_test(floats),
                                     cmocka_unit_test(conversions), cmocka_unit_test(refusals)};
  return cmocka_run_group_tests(tests, enter_context, leave_context);
}
