#include "import/aten/operators.h"

#include "runtime/status.h"

#include <string.h>

static bool lists(const char *words, const char *word) {
  while (*words) {
    size_t length = strcspn(words, " ");
    if (length == strlen(word) && strncmp(words, word, length) == 0)
      return true;
    words += length + (words[length] == ' ');
  }
  return false;
}

static const aten_operator *find(const char *name, const char *overload) {
  static const aten_operator *const families[] = {
      aten_views,       aten_arithmetic, aten_creation,    aten_matmuls,  aten_quantizers,
      aten_predicates,  aten_reductions, aten_assembly,    aten_indexing, aten_qparams,
      aten_activations, aten_attention,  aten_descriptors, aten_windows,  aten_routing,
      aten_gradients,   aten_grouped};
  for (int i = 0; i < QOPT_COUNT(families); i++)
    for (const aten_operator *entry = families[i]; entry->name; entry++)
      if (strcmp(entry->name, name) == 0 && lists(entry->overloads, overload))
        return entry;
  return NULL;
}

const aten_operator *aten_find_operator(const char *target, bool *is_in_place) {
  const char *dot = strrchr(target, '.');
  int length = dot ? (int)(dot - target) : 0;
  *is_in_place = false;
  if (length < 2)
    return NULL;
  const aten_operator *found = find(qopt_labelf("%.*s", length, target).text, dot + 1);
  if (found || dot[-1] != '_')
    return found;

  // "add_" is the in-place form of "add", and "__iand__" that of "__and__".
  bool is_dunder = strncmp(target, "aten.__i", 8) == 0;
  qopt_label name = is_dunder ? qopt_labelf("aten.__%.*s", length - 8, target + 8)
                              : qopt_labelf("%.*s", length - 1, target);
  found = find(name.text, dot + 1);
  *is_in_place = true;
  // An in-place view changes its tensor's shape, and with it what other views of it mean.
  return found && found->aliasing == ATEN_FRESH ? found : NULL;
}
