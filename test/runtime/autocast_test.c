// Descriptors, recipes, and each thread's regions.
#include "runtime/module/autocast.h"
#include "runtime/recipe.h"
#include "runtime/status.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#define INT8 "qopt.quantizer/1 format=i8 block=1x0 rule=amax"

static const qopt_recipe *recipe_named(const char *name) {
  const qopt_recipe *recipe = NULL;
  return qopt_recipe_get(name, &recipe) == QOPT_OK ? recipe : NULL;
}

static void assert_fails(qopt_status status, const char *cause) {
  assert_int_not_equal(status, QOPT_OK);
  if (!strstr(qopt_last_error(), cause))
    fail_msg("'%s' does not say '%s'", qopt_last_error(), cause);
}

static void change(qopt_quantizer *q, const qopt_quantizer_field *field) {
  void *value = (char *)q + field->offset;
  if (field->kind == QOPT_FIELD_BOOL)
    *(bool *)value = !*(bool *)value;
  else if (field->kind == QOPT_FIELD_REAL)
    *(double *)value = 0.1;
  else if (field->kind == QOPT_FIELD_INTEGER)
    *(int64_t *)value += 1;
  else if (field->kind == QOPT_FIELD_BLOCK)
    ((qopt_block *)value)->size[1]++;
  else
    *(int *)value += *(int *)value ? -1 : 1;
}

static void every_field_is_in_the_key(void **state) {
  (void)state;
  const qopt_quantizer *base = &recipe_named("nvfp4")->quantizers[QOPT_INPUT];
  int num_valid = 0;
  for (const qopt_quantizer_field *field = qopt_quantizer_fields(); field->name; field++) {
    qopt_quantizer changed = *base, rebuilt;
    change(&changed, field);
    qopt_descriptor_text text = qopt_descriptor_print(&changed);
    assert_false(qopt_descriptor_equal(&changed, base));
    assert_int_not_equal(qopt_text_hash(text.text),
                         qopt_text_hash(qopt_descriptor_print(base).text));
    assert_int_equal(qopt_descriptor_parse(text.text, &rebuilt), qopt_descriptor_check(&changed));
    assert_true(qopt_descriptor_equal(&rebuilt, &changed));
    num_valid += qopt_descriptor_check(&changed) == QOPT_OK;
  }
  assert_true(num_valid > 15);
  assert_int_equal(qopt_text_hash("a"), UINT64_C(0xAF63DC4C8601EC8C)); // FNV-1a's test vector.
}

static void bad_text_is_refused(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"", "not the text of a quantizer"},
      {"qopt.quantizer/2 format=i8", "has version 2"},
      {"qopt.quantizer/1", "needs a format"},
      {INT8 " group=0", "has no field 'group'"},
      {INT8 " seed", "'seed' cannot be ''"},
      {INT8 " block=1x", "'block' cannot be '1x'"},
      {INT8 " block=1x-4", "block of rows by columns"},
      {INT8 " divisor=nan", "'divisor' cannot be 'nan'"},
      {INT8 " divisor=0", "divisor above 0"},
      {INT8 " scale_format=i8", "needs scales in f32"},
      {INT8 " zero_point=after_rounding", "cannot have a zero point"},
      {INT8 " zero_scale=-1", "finite zero_scale"},
      {INT8 " even_format=e2m1", "under the rule mx_even"},
      {INT8 " tensor_scale=divides in_source=all", "divides by it in f32"},
      {INT8 " apply=multiply rule=encode in_source=all", "if it multiplies by its scale"},
      {INT8 " apply=multiply", "multiplies by its scale exactly"},
      {INT8 " apply=multiply rule=encode scale_format=bf16", "needs f32 scales"},
      {INT8 " apply=multiply rule=given", "only one scale"},
      {INT8 " reduce_amax=true", "only the amax of a whole tensor"},
      {INT8 " rowwise=false columnwise=false", "must make a rowwise"},
      {INT8 " hadamard_signs=65536", "16 bits"},
      {INT8 " stochastic=true", "only to e2m1"},
  };
  qopt_quantizer q;
  for (int i = 0; i < QOPT_COUNT(cases); i++)
    assert_fails(qopt_descriptor_parse(cases[i][0], &q), cases[i][1]);
  const qopt_recipe *recipe;
  assert_fails(qopt_recipe_get("fp9", &recipe), "no recipe is named 'fp9'");
  assert_fails(qopt_recipe_get("qopt.recipe/1; none", &recipe), "lists three");
  assert_fails(qopt_recipe_get("qopt.recipe/1; none; x; none", &recipe), "weight: 'x'");
}

static void recipes_are_keyed_by_content(void **state) {
  (void)state;
  const qopt_recipe *mxfp8 = recipe_named("mxfp8");
  for (int i = 0; i < 10000; i++)
    assert_ptr_equal(recipe_named(qopt_recipe_text(mxfp8)), mxfp8);
  assert_ptr_equal(recipe_named(NULL), recipe_named("current"));
  const qopt_recipe *int8 = recipe_named("qopt.recipe/1; none; " INT8 "; none");
  assert_non_null(int8);
  assert_ptr_equal(int8, recipe_named("qopt.recipe/1;none;" INT8 " saturate=true;none"));
  assert_ptr_not_equal(int8, recipe_named("qopt.recipe/1; " INT8 "; none; none"));
}

static bool is_in(qopt_autocast_mode mode, const qopt_recipe *recipe) {
  const qopt_recipe *current;
  return qopt_autocast_current(&current) == mode && current == recipe;
}

static void regions_nest(void **state) {
  (void)state;
  const qopt_recipe *nvfp4 = recipe_named("nvfp4");
  assert_true(is_in(QOPT_AUTOCAST_DISABLED, NULL));
  assert_int_equal(qopt_autocast_enter(QOPT_AUTOCAST_ENABLED, nvfp4), QOPT_OK);
  assert_int_equal(qopt_autocast_enter(QOPT_AUTOCAST_DISABLED, NULL), QOPT_OK);
  assert_true(is_in(QOPT_AUTOCAST_DISABLED, NULL));
  assert_int_equal(qopt_autocast_enter(QOPT_AUTOCAST_CALIBRATING, NULL), QOPT_OK);
  assert_true(is_in(QOPT_AUTOCAST_CALIBRATING, recipe_named("current")));
  assert_true(qopt_autocast_take_first_module());
  for (int i = 0; i < 2; i++)
    assert_int_equal(qopt_autocast_exit(), QOPT_OK);
  assert_true(is_in(QOPT_AUTOCAST_ENABLED, nvfp4));
  assert_false(qopt_autocast_take_first_module());
  assert_int_equal(qopt_autocast_exit(), QOPT_OK);
  assert_fails(qopt_autocast_exit(), "not in an autocast region");

  while (qopt_autocast_enter(QOPT_AUTOCAST_ENABLED, nvfp4) == QOPT_OK)
    continue;
  assert_fails(qopt_autocast_enter(QOPT_AUTOCAST_DISABLED, NULL), "nest at most");
  assert_true(is_in(QOPT_AUTOCAST_ENABLED, nvfp4));
  qopt_autocast_reset();
  assert_true(is_in(QOPT_AUTOCAST_DISABLED, NULL));
  assert_false(qopt_autocast_take_first_module());
  assert_ptr_equal(recipe_named("nvfp4"), nvfp4);
}

static void entries_say_what_they_follow(void **state) {
  (void)state;
  char variant[64];
  snprintf(variant, sizeof variant, "f" QOPT_VARIANT_INFIX QOPT_VARIANT_HASH,
           recipe_named("block")->hash);
  qopt_module module = {.num_entries = 3};
  const qopt_entry entries[] = {{&module, "f"}, {&module, variant}, {&module, "g"}};
  module.entries = entries;
  assert_int_equal(qopt_entry_follows(&entries[0], recipe_named("block")), QOPT_OK);
  assert_fails(qopt_entry_follows(&entries[0], NULL), "not compiled for this recipe");
  assert_fails(qopt_entry_follows(&entries[0], recipe_named("delayed")), "state");
  assert_fails(qopt_entry_follows(&entries[2], NULL), "not compiled to follow");
}

/// Makes recipes that others are making too, and counts in `*number` how often its region is right.
static void *use_own_regions(void *number) {
  int *count = number, id = *count;
  *count = 0;
  for (int i = 0; i < 500; i++) {
    char text[128];
    snprintf(text, sizeof text, "qopt.recipe/1; none; none; " INT8 " seed=%d", (i + id) % 50);
    const qopt_recipe *recipe = recipe_named(text);
    *count += qopt_autocast_enter(QOPT_AUTOCAST_ENABLED, recipe) == QOPT_OK &&
              qopt_autocast_take_first_module() &&
              is_in(QOPT_AUTOCAST_ENABLED, recipe_named(text)) && qopt_autocast_exit() == QOPT_OK &&
              is_in(QOPT_AUTOCAST_DISABLED, NULL);
  }
  return NULL;
}

static void threads_have_their_own_regions(void **state) {
  (void)state;
  pthread_t threads[4];
  int numbers[] = {0, 1, 2, 3};
  for (int i = 0; i < QOPT_COUNT(threads); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, use_own_regions, &numbers[i]), 0);
  for (int i = 0; i < QOPT_COUNT(threads); i++) {
    pthread_join(threads[i], NULL);
    assert_int_equal(numbers[i], 500);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_field_is_in_the_key),
      cmocka_unit_test(bad_text_is_refused),
      cmocka_unit_test(recipes_are_keyed_by_content),
      cmocka_unit_test(regions_nest),
      cmocka_unit_test(entries_say_what_they_follow),
      cmocka_unit_test(threads_have_their_own_regions),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
