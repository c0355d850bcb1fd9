// The report: gathered as JSON, and laid out for a terminal.
#include "api/report/report.h"
#include "api/program.h"

#include <math.h>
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
      "{si ss so so sO sI}", "version", 1, "isa", program->context->target->name, "kernels",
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

qopt_status qopt_report_parse(const char *json, json_t **report) {
  json_error_t error;
  *report = json_loads(json, 0, &error);
  return *report ? QOPT_OK
                 : qopt_fail(QOPT_INVALID_ARGUMENT, "report:%d:%d: %s", error.line, error.column,
                             error.text);
}

qopt_label qopt_report_snr(const json_t *object, const char *name) {
  double snr = qopt_report_number(object, name);
  return fabs(snr) < QOPT_EXACT_DB ? qopt_labelf("%.1f", snr)
                                   : qopt_labelf("%s", snr > 0 ? "exact" : "lost");
}

const char *qopt_report_effect_unit(const json_t *report) {
  const char *unit = qopt_report_text(report, "effect_unit");
  return !*unit ? NULL : strcmp(unit, "kl") == 0 ? "output KL" : "output noise";
}

qopt_label qopt_report_effect(const json_t *tensor) {
  const json_t *effect = json_object_get(tensor, "effect");
  return json_is_number(effect) ? qopt_labelf("%.2e", json_number_value(effect)) : qopt_labelf("-");
}

qopt_label qopt_report_share(const json_t *object, const char *name) {
  return json_is_number(json_object_get(object, name))
             ? qopt_labelf("%.2f%%", 100 * qopt_report_number(object, name))
             : qopt_labelf("-");
}

/// Counts the items by a field of theirs, or by themselves, in order of first appearance.
static json_t *tally(const json_t *items, const char *by) {
  json_t *counts = json_object(), *item;
  size_t i;
  json_array_foreach(items, i, item) {
    const char *name = by ? qopt_report_text(item, by) : json_string_value(item);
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

static const char *pass_of(const json_t *entry) {
  return json_is_true(json_object_get(entry, "backward")) ? " [backward]" : "";
}

static void print_kernels(page *out, const json_t *kernels) {
  print(out, "Kernels: %zu\n", json_array_size(kernels));
  size_t i;
  json_t *kernel;
  json_array_foreach(kernels, i, kernel) {
    print(out, "%4zu. %s (%s): %s%s\n", i + 1, qopt_report_text(kernel, "name"),
          qopt_report_text(kernel, "kind"), qopt_report_text(kernel, "impl"), pass_of(kernel));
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
    const char *place = qopt_report_text(rewrite, "location");
    if (json_is_false(json_object_get(rewrite, "applied")))
      print(out, "  declined %s%s%s: %s\n", qopt_report_text(rewrite, "name"), *place ? " at " : "",
            place, qopt_report_text(rewrite, "reason"));
  }
}

static void print_errors(page *out, const json_t *report) {
  static const char columns[] = "%8s %15s %8s %8s %s %-8s %-10s %s\n";
  const json_t *tensors = json_object_get(report, "tensors"), *item;
  const char *unit = qopt_report_effect_unit(report);
  print(out, "Quantized tensors, worst first: %zu\n", json_array_size(tensors));
  if (json_array_size(tensors) > 0)
    print(out, columns, "local dB", "accumulated dB", "clipped", "flushed",
          unit ? qopt_labelf("%12s ", unit).text : "", "format", "tensor", "layer");
  size_t i;
  json_array_foreach(tensors, i, item) {
    print(out, columns, qopt_report_snr(item, "local_snr").text,
          qopt_report_snr(item, "accumulated_snr").text, qopt_report_share(item, "clipped").text,
          qopt_report_share(item, "flushed").text,
          unit ? qopt_labelf("%12s ", qopt_report_effect(item).text).text : "",
          qopt_report_text(item, "format"), qopt_report_text(item, "role"),
          qopt_report_text(item, "layer"));
  }
  json_array_foreach(json_object_get(report, "outputs"), i, item) {
    print(out, "Output %s, accumulated dB: %s\n", qopt_report_text(item, "name"),
          qopt_report_snr(item, "accumulated_snr").text);
  }
  if (json_object_get(report, "not_ranked_by_effect"))
    print(out, "Ranked by local dB, not by effect on the output: %s\n",
          qopt_report_text(report, "not_ranked_by_effect"));
}

qopt_status qopt_report_format(const char *json, qopt_write_fn write, void *user) {
  json_t *report, *fallback;
  QOPT_TRY(qopt_report_parse(json, &report));
  page out = {write, user};
  if (json_object_get(report, "tensors")) {
    print_errors(&out, report);
    json_decref(report);
    return QOPT_OK;
  }
  print_kernels(&out, json_object_get(report, "kernels"));
  print_rewrites(&out, json_object_get(report, "rewrites"));

  json_t *fallbacks = json_object_get(report, "fallbacks");
  print(&out, "Fallbacks: %zu\n", json_array_size(fallbacks));
  size_t i;
  json_array_foreach(fallbacks, i, fallback)
      print(&out, "  %s%s: %s\n", qopt_report_text(fallback, "op"), pass_of(fallback),
            qopt_report_text(fallback, "reason"));

  const json_t *cause;
  json_array_foreach(json_object_get(report, "graph_breaks"), i, cause) {
    if (json_is_string(cause))
      print(&out, "Graph break, so PyTorch ran code that is not listed: %s\n",
            json_string_value(cause));
  }

  const json_t *slow;
  json_array_foreach(json_object_get(report, "slow_paths"), i, slow) {
    print(&out, "At run time, part of %s fell to the %s regime: %s\n",
          qopt_report_text(slow, "product"), qopt_report_text(slow, "regime"),
          qopt_report_text(slow, "reason"));
  }

  json_int_t bytes = json_integer_value(json_object_get(report, "weight_bytes"));
  print(&out, "Weights: %lld bytes", bytes);
  if (bytes >= 1 << 20)
    print(&out, " (%.1f MiB)", (double)bytes / (1 << 20));
  print(&out, "\n");
  json_decref(report);
  return QOPT_OK;
}
