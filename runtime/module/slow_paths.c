#include "runtime/module/slow_paths.h"

#include "runtime/module/module.h"

#include "runtime/lock.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NOTES = 64 }; // For one module. With a dynamic n or k they would otherwise not end.

/// One kind of product in one module. Lists start with the newest.
typedef struct note {
  struct note *next;
  const qopt_entry *entries; ///< Names the module. A loaded library has two qopt_module structs.
  qopt_matmul matmul;
  qopt_slow_cause cause;
} note;

/// A text that has been handed out, and so must stay.
typedef struct report {
  struct report *next;
  const qopt_module *module;
  char *text;
} report;

static note *notes;
static report *reports;
static _Thread_local const qopt_module *running;

const qopt_module *qopt_set_running_module(const qopt_module *module) {
  const qopt_module *before = running;
  running = module;
  return before;
}

const qopt_module *qopt_get_running_module(void) {
  return running;
}

void qopt_note_slow_path(const qopt_matmul *matmul, qopt_slow_cause cause) {
  if (!running)
    return;
  qopt_lock_lists();
  int count = 0;
  bool is_known = false;
  for (const note *each = notes; each; each = each->next) {
    if (each->entries != running->entries)
      continue;
    count++;
    is_known |= each->cause == cause && memcmp(&each->matmul, matmul, sizeof *matmul) == 0;
  }
  note *added = is_known || count == MAX_NOTES ? NULL : malloc(sizeof *added);
  if (added) {
    *added = (note){notes, running->entries, *matmul, cause};
    notes = added;
  }
  qopt_unlock_lists();
}

/// Returns whether the module has any notes.
static bool write_notes(FILE *out, const qopt_module *module) {
  static const char *const reasons[] = {
      [QOPT_UNUSUAL_WEIGHTS] = "a weight is NaN, or has an extreme scale or zero point",
      [QOPT_UNUSUAL_ACTIVATIONS] = "a row of activations has an extreme size, scale or zero point"};
  bool has_any = false;
  for (const note *each = notes; each; each = each->next) {
    if (each->entries != module->entries)
      continue;
    fprintf(out,
            "%s\n    {\"product\": \"%s by %s, n = %" PRId64 ", k = %" PRId64
            "\", \"regime\": \"dequantize\", \"reason\": \"%s\"}",
            has_any ? "," : "", qopt_format_name(each->matmul.a.format),
            qopt_format_name(each->matmul.w.format), each->matmul.n, each->matmul.k,
            reasons[each->cause]);
    has_any = true;
  }
  return has_any;
}

/// The stored JSON with one more member before its last brace; NULL if there is nothing to add.
static char *compose(const qopt_module *module) {
  const char *end = strrchr(module->report, '}');
  char *text = NULL;
  size_t size;
  FILE *out = end && notes ? open_memstream(&text, &size) : NULL;
  if (!out)
    return NULL;
  while (end[-1] == '\n')
    end--;
  fwrite(module->report, 1, end - module->report, out);
  fprintf(out, "%s\n  \"slow_paths\": [", end[-1] == '{' ? "" : ",");
  bool has_any = write_notes(out, module);
  fputs("\n  ]\n}", out);
  if (fclose(out) == 0 && has_any)
    return text;
  free(text);
  return NULL;
}

/// Takes over `text`, and gives an equal one that lives as long as the module.
static const char *keep(const qopt_module *module, char *text) {
  report *kept = reports;
  while (kept && (kept->module != module || strcmp(kept->text, text) != 0))
    kept = kept->next;
  report *added = kept ? NULL : malloc(sizeof *added);
  if (added) {
    *added = (report){reports, module, text};
    reports = added;
    return text;
  }
  free(text);
  return kept ? kept->text : module->report;
}

const char *qopt_report_with_slow_paths(const qopt_module *module) {
  qopt_lock_lists();
  char *text = compose(module);
  const char *result = text ? keep(module, text) : module->report;
  qopt_unlock_lists();
  return result;
}

void qopt_forget_slow_paths(const qopt_module *module) {
  qopt_lock_lists();
  for (note **link = &notes, *each; (each = *link);) {
    if (each->entries != module->entries) {
      link = &each->next;
      continue;
    }
    *link = each->next;
    free(each);
  }
  for (report **link = &reports, *each; (each = *link);) {
    if (each->module != module) {
      link = &each->next;
      continue;
    }
    *link = each->next;
    free(each->text);
    free(each);
  }
  qopt_unlock_lists();
}
