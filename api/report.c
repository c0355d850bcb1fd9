// The report: gathered as JSON, and laid out for a terminal.
#include "api/program.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

char *qopt_program_report(const qopt_program *program) {
  const qopt_lowered *lowered = &program->lowered;
  json_t *rewrites = json_array(), *note;
  const char *key;
  json_object_foreach(program->context->rewrites, key, note) json_array_append(rewrites, note);
  size_t weight_bytes = 0;
  for (ptrdiff_t i = 0; i < arrlen(lowered->weights); i++)
    weight_bytes += lowered->weights[i].bytes;

  json_t *report = json_pack(
      "{si ss so so sO sI}", "version", 1, "isa", qopt_isa_name(lowered->isa), "kernels",
      lowered->kernels ? json_incref(lowered->kernels) : json_array(), "rewrites", rewrites,
      "fallbacks", program->context->fallbacks, "weight_bytes", (json_int_t)weight_bytes);
  char *text = json_dumps(report, JSON_INDENT(2));
  json_decref(report);
  return text;
}

enum { LINE_WIDTH = 100 };

typedef struct page {
  qopt_write_fn write;
  void *user;
  int column;
} page;

static void print(page *out, const char *format, ...) __attribute__((format(printf, 2, 3)));
static void print(page *out, const char *format, ...) {
  char text[2048];
  va_list args;
  va_start(args, format);
  vsnprintf(text, sizeof text, format, args);
  va_end(args);
  for (char *c = text; *c; c++) {
    if ((unsigned char)*c < ' ' && *c != '\n')
      *c = '?'; // Names come from files, and must not steer the terminal.
    out->column = *c == '\n' ? 0 : out->column + 1;
  }
  out->write(out->user, text, strlen(text));
}

static const char *field(const json_t *object, const char *name) {
  const char *text = json_string_value(json_object_get(object, name));
  return text ? text : "";
}

/// Counts the items by a field of theirs, or by themselves, in order of first appearance.
static json_t *tally(const json_t *items, const char *by) {
  json_t *counts = json_object(), *item;
  size_t i;
  json_array_foreach(items, i, item) {
    const char *name = by ? field(item, by) : json_string_value(item);
    if (name && !json_is_false(json_object_get(item, "applied")))
      json_object_set_new(counts, name,
                          json_integer(json_integer_value(json_object_get(counts, name)) + 1));
  }
  return counts;
}

/// Prints "a, b x2, c", wrapped, and releases `counts`.
static void print_tally(page *out, json_t *counts, int indent) {
  const char *name, *separator = NULL;
  json_t *count;
  json_object_foreach(counts, name, count) {
    qopt_label item = json_integer_value(count) == 1
                          ? qopt_labelf("%s", name)
                          : qopt_labelf("%s x%lld", name, json_integer_value(count));
    if (separator && out->column + strlen(item.text) + 3 > LINE_WIDTH)
      print(out, ",\n%*s%s", indent, "", item.text);
    else
      print(out, "%*s%s", separator ? 0 : indent, separator ? separator : "", item.text);
    separator = ", ";
  }
  if (separator)
    print(out, "\n");
  json_decref(counts);
}

static void print_kernels(page *out, const json_t *kernels) {
  print(out, "Kernels: %zu\n", json_array_size(kernels));
  size_t i;
  json_t *kernel;
  json_array_foreach(kernels, i, kernel) {
    print(out, "%4zu. %s (%s): %s\n", i + 1, field(kernel, "name"), field(kernel, "kind"),
          field(kernel, "impl"));
    print_tally(out, tally(json_object_get(kernel, "ops"), NULL), 8);
  }
}

static void print_rewrites(page *out, const json_t *rewrites) {
  size_t i, declined = 0;
  json_t *rewrite;
  json_array_foreach(rewrites, i, rewrite) declined +=
      json_is_false(json_object_get(rewrite, "applied"));
  print(out, "Rewrites: %zu applied, %zu declined\n", json_array_size(rewrites) - declined,
        declined);
  print_tally(out, tally(rewrites, "name"), 2);
  json_array_foreach(rewrites, i, rewrite) {
    const char *place = field(rewrite, "location");
    if (json_is_false(json_object_get(rewrite, "applied")))
      print(out, "  declined %s%s%s: %s\n", field(rewrite, "name"), *place ? " at " : "", place,
            field(rewrite, "reason"));
  }
}

qopt_status qopt_report_format(const char *json, qopt_write_fn write, void *user) {
  json_error_t error;
  json_t *report = json_loads(json, 0, &error), *fallback;
  if (!report)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "report:%d:%d: %s", error.line, error.column,
                     error.text);
  page out = {write, user};
  print_kernels(&out, json_object_get(report, "kernels"));
  print_rewrites(&out, json_object_get(report, "rewrites"));

  json_t *fallbacks = json_object_get(report, "fallbacks");
  print(&out, "Fallbacks: %zu\n", json_array_size(fallbacks));
  size_t i;
  json_array_foreach(fallbacks, i, fallback)
      print(&out, "  %s: %s\n", field(fallback, "op"), field(fallback, "reason"));

  json_int_t bytes = json_integer_value(json_object_get(report, "weight_bytes"));
  print(&out, "Weights: %lld bytes", bytes);
  if (bytes >= 1 << 20)
    print(&out, " (%.1f MiB)", (double)bytes / (1 << 20));
  print(&out, "\n");
  json_decref(report);
  return QOPT_OK;
}
