// Checks that correct kernels run, and that each kind of fault fails the launch.
#include "test_support.h"

#include <stdlib.h>

/// Every one of 64 threads gets the sum of the first 64 words, through both shuffles and `tile`.
static const Kernel sum = {
    "ld.global.b32 %r0, [%word]; st.shared.b32 [%cell], %r0; bar.sync 0;"
    "ld.shared.b32 %r0, [%cell]; mov.b32 %r1, 16;"
    "again: shfl.sync.bfly.b32 %r2, %r0, %r1, 31, -1; add.s32 %r0, %r0, %r2;"
    "shr.u32 %r1, %r1, 1; setp.ne.b32 %p0, %r1, 0; @%p0 bra again;"
    "st.shared.b32 [%cell], %r0; barrier.sync 0;"
    "ld.shared.b32 %r0, [tile]; ld.shared.b32 %r1, [tile+128]; add.s32 %r0, %r0, %r1;"
    "st.global.b32 [%word], %r0;",
    64};

static void sums_a_row(void **state) {
  (void)state;
  expect_success(run(sum));
  for (int i = 0; i < WORDS; i++)
    assert_int_equal(words[i], i < 64 ? 63 * 64 / 2 : i);
}

static void sabotage_shows(void **state) {
  (void)state;
  setenv("STANDIN_SABOTAGE", "barrier", 1);
  expect_failure(run(sum), LAUNCH_FAILED, "race in shared memory");
  setenv("STANDIN_SABOTAGE", "shuffle", 1);
  Result result = run(sum);
  unsetenv("STANDIN_SABOTAGE");
  expect_success(result);
  assert_int_not_equal(words[0], 63 * 64 / 2);
}

static void shuffles_keep_to_their_segments(void **state) {
  (void)state;
  expect_success(
      run((Kernel){"shfl.sync.down.b32 %r0, %t, 2, 0x181F, -1; st.global.b32 [%word], %r0;"
                   "shfl.sync.idx.b32 %r0, %t, 3, 0x181F, -1; st.global.b32 [%word+256], %r0;"
                   "shfl.sync.up.b32 %r0, %t, 1, 0x1800, -1; st.global.b32 [%word+512], %r0;",
                   64}));
  for (int i = 0; i < 64; i++) {
    assert_int_equal(words[i], i % 8 < 6 ? i + 2 : i);
    assert_int_equal(words[64 + i], i / 8 * 8 + 3);
    assert_int_equal(words[128 + i], i % 8 ? i - 1 : i);
  }
}

static void copies_arrive_when_awaited(void **state) {
  (void)state;
  expect_success(
      run((Kernel){"cp.async.cg.shared.global [dynamic], [%words+16], 16, 8; cp.async.commit_group;"
                   "cp.async.ca.shared.global [tile], [%words+36], 4; cp.async.commit_group;"
                   "cp.async.wait_group 1; ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [dynamic];"
                   "cp.async.wait_all; ld.shared.b32 %r3, [tile];"
                   "st.global.v4.b32 [%words], {%r0, %r1, %r2, %r3};",
                   .shared_bytes = 16}));
  assert_memory_equal(words, ((uint32_t[]){4, 5, 0, 9}), 16);
}

static void calls_tables_and_generic_addresses_work(void **state) {
  (void)state;
  expect_success(run(
      (Kernel){".local .align 4 .b8 depot[4]; mov.b64 %d0, depot; cvta.local.u64 %d0, %d0;"
               "targets: .branchtargets first, second; brx.idx %t, targets;"
               "first: ld.const.s8 %r0, [constants+1]; bra.uni join;"
               "second: ld.global.nc.b32 %r0, [table+4];"
               "join: st.local.b32 [depot], %r0;"
               "{ .param .b64 pointer; .param .b32 answer; st.param.b64 [pointer], %d0;"
               "call.uni (answer), twice, (pointer); ld.param.b32 %r0, [answer]; }"
               "st.b32 [%word], %r0; exit; trap;",
               2,
               .declarations =
                   ".const .align 1 .b8 constants[3] = {1, 254}; .global .u32 table[2] = {7, 21};"
                   ".func (.param .b32 out) twice(.param .b64 in) { .reg .b64 %d; .reg .b32 %r;"
                   "ld.param.b64 %d, [in]; ld.b32 %r, [%d]; add.s32 %r, %r, %r;"
                   "st.param.b32 [out], %r; ret; }"}));
  assert_memory_equal(words, ((int32_t[]){-4, 42, 2}), 12);
}

static void ordered_accesses_are_no_race(void **state) {
  (void)state;
  expect_success(run((Kernel){"red.global.add.u32 [%words], 1;", 40, 3}));
  assert_int_equal(words[0], 120);
  expect_success(
      run((Kernel){"st.global.b32 [%word], 0; bar.sync 0; st.global.b32 [%word+4], %t;", 8}));
  assert_int_equal(words[8], 7);
  expect_success(
      run((Kernel){"st.shared.b32 [%cell], 9; bar.warp.sync -1; ld.shared.b32 %r0, [tile+4];"
                   "st.global.b32 [%word], %r0;",
                   32}));
  assert_int_equal(words[31], 9);
}

typedef struct {
  Kernel kernel;
  const char *message;
} Fault;

static void check(Result expected, const Fault *faults) {
  for (; faults->message; faults++)
    expect_failure(run(faults->kernel), expected, faults->message);
}

#define CHECK(expected, ...) check(expected, (const Fault[]){__VA_ARGS__, {{0}}})

static void misaligned_accesses_fail(void **state) {
  (void)state;
  CHECK(MISALIGNED_ADDRESS,
        {{"ld.global.v2.b32 {%r0, %r1}, [%word];", 2},
         "(kernel example, PTX line 8, block 0, thread 1)"},
        {{"st.global.v4.b32 [%words+8], {0, 0, 0, 0};"}, "16 bytes of global"},
        {{"st.shared.b32 [tile+2], 0;"}, "shared"},
        {{".local .align 4 .b8 depot[16]; st.local.b64 [depot], 0;"}, "local"},
        {{"ld.param.b32 %r0, [argument+2];"}, "parameter"},
        {{"cp.async.cg.shared.global [tile], [%words+4], 16;"}, "global"});
}

static void stray_accesses_fail(void **state) {
  (void)state;
  CHECK(ILLEGAL_ADDRESS,
        {{"ld.global.b32 %r0, [%word];", WORDS + 1}, "offset 1024 from the nearest buffer"},
        {{"st.global.b8 [%words+-1], 0;"}, "stray write"},
        {{"st.shared.b32 [%cell], 0;", 65}, "offset 256 of a variable of 256"},
        {{"st.shared.b32 [dynamic+8], 0;", .shared_bytes = 10}, "shared"},
        {{"st.shared.b32 [%words], 0;"}, "shared"},
        {{"mov.b64 %d0, tile; st.b32 [%d0], 0;"}, "global"},
        {{".local .align 4 .b8 depot[4]; st.local.b32 [depot+4], 0;"}, "local"},
        {{"ld.const.b32 %r0, [table+4];", .declarations = ".const .u32 table[1];"}, "constant"});
  CHECK(INVALID_PTX, {{"ld.param.b32 %r0, [argument+8];"}, "stray access to the parameter"});
}

static void divergence_fails(void **state) {
  (void)state;
  CHECK(LAUNCH_FAILED,
        {{"setp.eq.b32 %p0, %t, 40; @%p0 ret; bar.sync 0;", 64},
         "divergent barrier: thread 40 exited"},
        {{"setp.lt.u32 %p0, %t, 32; @%p0 bar.sync 0; @!%p0 bar.sync 0;", 64},
         "divergent barrier: thread 32 waits"},
        {{"setp.ne.b32 %p0, %t, 5; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", 32},
         "divergent shuffle: thread 5 exited"},
        {{"setp.ne.b32 %p0, %t, 5; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; bar.sync 0;", 32},
         "divergent shuffle: thread 5 waits"},
        {{"shfl.sync.bfly.b32 %r0, %t, 16, 31, -1;", 16}, "lane 16 is read but takes no part"});
}

static void shared_races_fail(void **state) {
  (void)state;
  CHECK(LAUNCH_FAILED,
        {{"st.shared.b16 [tile], 0; ld.shared.b32 %r0, [tile];"}, "nothing wrote, at byte 2"},
        {{"mov.u32 %r0, %ctaid.x; setp.ne.b32 %p0, %r0, 1; @%p0 st.shared.b32 [tile], 0; "
          "ld.shared.b32 %r0, [tile];",
          1, 3},
         "nothing wrote"},
        {{"st.shared.b32 [tile], 0;", 2}, "thread 0 wrote byte 0"},
        {{"st.shared.b32 [%cell], 0; ld.shared.b32 %r0, [tile];", 2}, "thread 0 wrote byte 0"},
        {{"st.shared.b32 [%cell], 0; bar.sync 0; ld.shared.b32 %r0, [tile+4]; st.shared.b32 "
          "[%cell], 0;",
          2},
         "thread 0 and others read byte 4"},
        {{"st.shared.b32 [%cell], 0; shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; ld.shared.b32 %r0, "
          "[tile];",
          32},
         "wrote byte 0"},
        {{"st.shared.b32 [%cell], 0; bar.warp.sync -1; ld.shared.b32 %r0, [tile];", 64},
         "wrote byte 0"},
        {{"cp.async.ca.shared.global [%cell], [%word], 4; bar.sync 0; ld.shared.b32 %r0, [%cell];"},
         "has not waited"},
        {{"cp.async.ca.shared.global [%cell], [%word], 4; cp.async.wait_group 0; ld.shared.b32 "
          "%r0, [%cell];"},
         "has not waited"},
        {{"cp.async.ca.shared.global [%cell], [%word], 4; cp.async.commit_group; "
          "cp.async.wait_group 1; ld.shared.b32 %r0, [%cell];"},
         "has not waited"},
        {{"cp.async.ca.shared.global [%cell], [%word], 4; bar.sync 0; cp.async.wait_all; "
          "ld.shared.b32 %r0, [tile];",
          2},
         "thread 0 wrote byte 0"});
}

static void global_races_fail(void **state) {
  (void)state;
  CHECK(LAUNCH_FAILED, {{"st.global.b32 [%words], 0;", 2}, "thread 0 of this block also wrote"},
        {{"st.global.b32 [%word], 0; bar.sync 0;", 2, 2}, "thread 0 of another block also wrote"},
        {{"st.global.b32 [%word], 0; ld.global.nc.b32 %r0, [%word];"}, "ld.global.nc"},
        {{"ld.global.b32 %r0, [%word+4]; st.global.b32 [%word], %r0;", 2}, "depends on the order"},
        {{"mov.u32 %r0, %ctaid.x; atom.global.exch.b32 %r1, [%words], %r0;", 1, 2},
         "depends on the order"},
        {{"st.global.b32 [%word], %r7;"}, "unset register"});
}

static void kernels_can_fail_themselves(void **state) {
  (void)state;
  CHECK(LAUNCH_FAILED, {{"trap;"}, "trap"},
        {{"list: .branchtargets only; brx.idx %t, list; only:", 2}, "no target 1"});
  CHECK(ASSERTION_FAILED,
        {{"{ .param .b64 a; .param .b32 b; mov.b64 %d0, text; cvta.global.u64 %d0, %d0;"
          "st.param.b64 [a], %d0; call.uni __assertfail, (a, a, b, a, a); }",
          .declarations = ".global .align 1 .b8 text[3] = {110, 111};"
                          ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c,"
                          ".param .b64 d, .param .b64 e);"},
         "assertion failed: no ("});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(sums_a_row),
      cmocka_unit_test(sabotage_shows),
      cmocka_unit_test(shuffles_keep_to_their_segments),
      cmocka_unit_test(copies_arrive_when_awaited),
      cmocka_unit_test(calls_tables_and_generic_addresses_work),
      cmocka_unit_test(ordered_accesses_are_no_race),
      cmocka_unit_test(misaligned_accesses_fail),
      cmocka_unit_test(stray_accesses_fail),
      cmocka_unit_test(divergence_fails),
      cmocka_unit_test(shared_races_fail),
      cmocka_unit_test(global_races_fail),
      cmocka_unit_test(kernels_can_fail_themselves),
  };
  return cmocka_run_group_tests(tests, enter_context, leave_context);
}
