// Each thread's stack of autocast regions.
#include "runtime/module/autocast.h"

#include "runtime/arch/float_mode.h"
#include "runtime/recipe.h"
#include "runtime/status.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 64 };

typedef struct region {
  qopt_autocast_mode mode;
  const qopt_recipe *recipe;
} region;

static _Thread_local struct {
  region regions[MAX_DEPTH + 1]; ///< The first stands for being outside any.
  int depth;
  bool is_first_module; ///< Not part of a region, so that leaving one cannot bring it back.
} state;

qopt_status qopt_autocast_enter(qopt_autocast_mode mode, const qopt_recipe *recipe) {
  if ((unsigned)mode > QOPT_AUTOCAST_CALIBRATING)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%d is not an autocast mode", mode);
  if (state.depth == MAX_DEPTH)
    return qopt_fail(QOPT_UNSUPPORTED, "autocast regions nest at most %d deep", MAX_DEPTH);
  if (!recipe && mode != QOPT_AUTOCAST_DISABLED)
    QOPT_TRY(qopt_recipe_get(NULL, &recipe));
  state.is_first_module |= state.depth == 0;
  state.regions[++state.depth] = (region){mode, recipe};
  return QOPT_OK;
}

qopt_status qopt_autocast_exit(void) {
  if (state.depth == 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "this thread is not in an autocast region");
  state.is_first_module &= --state.depth > 0;
  return QOPT_OK;
}

qopt_autocast_mode qopt_autocast_current(const qopt_recipe **recipe) {
  if (recipe)
    *recipe = state.regions[state.depth].recipe;
  return state.regions[state.depth].mode;
}

bool qopt_autocast_take_first_module(void) {
  bool was_set = state.is_first_module;
  state.is_first_module = false;
  return was_set;
}

void qopt_autocast_reset(void) {
  state.depth = 0;
  state.is_first_module = false;
}

// ---- Entries that follow it ----

/// The hash in the name of the entry `distance` places on, or NULL if that is not a variant.
static const char *variant_hash(const qopt_entry *entry, int64_t distance) {
  if (entry - entry->module->entries + distance >= entry->module->num_entries)
    return NULL;
  const char *name = entry[distance].name;
  size_t length = strlen(entry->name), infix = strlen(QOPT_VARIANT_INFIX);
  bool matches = strncmp(name, entry->name, length) == 0 &&
                 strncmp(name + length, QOPT_VARIANT_INFIX, infix) == 0;
  return matches ? name + length + infix : NULL;
}

static qopt_status find_variant(const qopt_entry **entry, const qopt_recipe *recipe) {
  const char *hash;
  for (int64_t distance = 1; (hash = variant_hash(*entry, distance)); distance++) {
    if (strtoull(hash, NULL, 16) == recipe->hash) {
      *entry += distance;
      return QOPT_OK;
    }
  }
  const char *reason = !variant_hash(*entry, 1) ? "was not compiled to follow autocast"
                       : recipe->has_state
                           ? "cannot follow a recipe whose state the host's layers hold"
                           : "was not compiled for this recipe";
  return qopt_fail(QOPT_UNSUPPORTED, "'%s' %s: %s", (*entry)->name, reason, recipe->text);
}

qopt_status qopt_entry_follows(const qopt_entry *entry, const qopt_recipe *recipe) {
  if (!recipe)
    QOPT_TRY(qopt_recipe_get(NULL, &recipe));
  return find_variant(&entry, recipe);
}

qopt_status qopt_run_under_autocast(const qopt_entry *entry, void *const *buffers,
                                    const int64_t *sizes) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  const qopt_recipe *recipe;
  if (qopt_autocast_current(&recipe) == QOPT_AUTOCAST_ENABLED && variant_hash(entry, 1))
    QOPT_TRY(find_variant(&entry, recipe));
  return entry->run(entry, buffers, sizes);
}
