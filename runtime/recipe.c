#include "runtime/recipe.h"

#include "runtime/arch/float_mode.h"
#include "runtime/status.h"

#include "runtime/lock.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "qopt.recipe/1"
#define NEXT "; qopt.quantizer/1 "
#define E4M3 NEXT "format=e4m3 divisor=448 apply=multiply skip_nan=true "
#define E5M2 NEXT "format=e5m2 divisor=57344 apply=multiply skip_nan=true "
#define CURRENT "rule=encode block=0x0"
#define BLOCK "rule=encode power_of_two=true overflow_to_source=true block="
#define MXFP8                                                                                      \
  NEXT "format=e4m3 block=1x32 scale_format=e8m0 rule=mx_rceil scale_max=0x1p127 skip_nan=true"
#define NVFP4                                                                                      \
  NEXT "format=e2m1 scale_format=e4m3 rule=two_level divisor=6 scale_max=448 apply=multiply "      \
       "skip_nan=true hadamard_signs=55272 "

static const char custom[] = "custom";

/// The first is the default.
static const struct {
  const char *name, *text;
} built_in[] = {
    {"current", PREFIX E4M3 CURRENT E4M3 CURRENT E5M2 CURRENT},
    {"block", PREFIX E4M3 BLOCK "1x128" E4M3 BLOCK "128x128" E4M3 BLOCK "1x128"},
    {"mxfp8", PREFIX MXFP8 MXFP8 MXFP8},
    {"nvfp4",
     PREFIX NVFP4 "block=1x16 hadamard=true" NVFP4 "block=16x16 amax_before_hadamard=true" NVFP4
                  "block=1x16 hadamard=true stochastic=true"},
    {"delayed", PREFIX E4M3 "block=0x0" E4M3 "block=0x0" E5M2 "block=0x0"},
};

const char *qopt_role_name(qopt_operand_role role) {
  return (const char *[]){"input", "weight", "grad_output"}[role];
}

const char *qopt_recipe_text(const qopt_recipe *recipe) {
  return recipe->text;
}

/// The one recipe with that text, which starts as a copy of `fields`.
static qopt_status intern(const char *text, const qopt_recipe *fields, const qopt_recipe **recipe) {
  static const qopt_recipe *all;
  uint64_t hash = qopt_text_hash(text);
  qopt_lock_lists();
  const qopt_recipe *found = all;
  while (found && (found->hash != hash || strcmp(found->text, text) != 0))
    found = found->next;
  qopt_recipe *fresh = found ? NULL : malloc(sizeof *fresh + strlen(text) + 1);
  if (fresh) {
    *fresh = *fields;
    fresh->hash = hash;
    fresh->next = all;
    memcpy(fresh->text, text, strlen(text) + 1);
    found = all = fresh;
  }
  qopt_unlock_lists();
  *recipe = found;
  return found ? QOPT_OK : qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
}

static qopt_status in_role(qopt_operand_role role, qopt_status status) {
  return status == QOPT_OK ? status
                           : qopt_fail(status, "%s: %s", qopt_role_name(role), qopt_last_error());
}

qopt_status qopt_recipe_of(const qopt_quantizer *quantizers, const qopt_recipe **recipe) {
  qopt_recipe fields = {0};
  char text[(QOPT_NUM_ROLES + 1) * sizeof(qopt_descriptor_text)] = PREFIX;
  for (int role = 0; role < QOPT_NUM_ROLES; role++) {
    const qopt_quantizer *q = &quantizers[role];
    if (q->format)
      QOPT_TRY(in_role(role, qopt_descriptor_check(q)));
    if (qopt_descriptor_is_calibrated(q))
      return in_role(role, qopt_fail(QOPT_INVALID_ARGUMENT,
                                     "a recipe has no static scale or tensor scale to give"));
    fields.quantizers[role] = *q;
    fields.has_state |= q->format && q->rule == QOPT_RULE_GIVEN;
    size_t length = strlen(text);
    snprintf(text + length, sizeof text - length, "; %s",
             q->format ? qopt_descriptor_print(q).text : "none");
  }
  return intern(text, &fields, recipe);
}

static qopt_status parse(const char *text, const qopt_recipe **recipe) {
  qopt_quantizer quantizers[QOPT_NUM_ROLES] = {0};
  const char *at = text + strcspn(text, ";");
  if (at - text != strlen(PREFIX) || strncmp(text, PREFIX, strlen(PREFIX)) != 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "no recipe is named '%.40s'; there are current, block, mxfp8, nvfp4, delayed "
                     "and custom, and text that starts with " PREFIX,
                     text);
  int role = 0;
  for (; role < QOPT_NUM_ROLES && *at; role++) {
    at += 1 + strspn(at + 1, " ");
    int length = (int)strcspn(at, ";");
    char part[2 * sizeof(qopt_descriptor_text)]; // Cut short, it is still too long to parse.
    snprintf(part, sizeof part, "%.*s", length, at);
    if (strcmp(part, "none") != 0)
      QOPT_TRY(in_role(role, qopt_descriptor_parse(part, &quantizers[role])));
    at += length;
  }
  if (role < QOPT_NUM_ROLES || *at)
    return qopt_fail(QOPT_INVALID_ARGUMENT,
                     "a recipe lists three quantizers: for input, weight and grad_output");
  return qopt_recipe_of(quantizers, recipe);
}

qopt_status qopt_recipe_get(const char *text, const qopt_recipe **recipe) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  if (text && strcmp(text, custom) == 0)
    return intern(custom, &(qopt_recipe){.has_state = true}, recipe);
  for (int i = 0; i < QOPT_COUNT(built_in); i++)
    if (!text || strcmp(text, built_in[i].name) == 0)
      return parse(built_in[i].text, recipe);
  return parse(text, recipe);
}
