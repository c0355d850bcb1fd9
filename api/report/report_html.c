// A report as one page, which has no scripts and loads nothing.
#include "api/program.h"
#include "api/report/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const char qopt_report_style[];

/// Writes text with HTML's special characters escaped. Every string of the report must use it.
static void put_text(FILE *out, const char *text) {
  for (; *text; text++) {
    if (strchr("<>&\"'", *text))
      fprintf(out, "&#%d;", *text);
    else
      fputc((unsigned char)*text < ' ' ? '?' : *text, out);
  }
}

static void put_cell(FILE *out, const char *style, const char *text) {
  fprintf(out, "<td class='%s'>", style);
  put_text(out, text);
}

static void put_bar(FILE *out, double share, qopt_label text) {
  fprintf(out, "<td class='number bar' style='--share:%d%%'>%s",
          (int)(100 * fmin(fmax(share, 0), 1)), text.text);
}

static void begin_table(FILE *out, const char *title, const char *note, const char *headings) {
  fprintf(out, "<h2>%s</h2><p class=note>%s</p><div class=scroll><table><tr>%s\n", title, note,
          headings);
}

static const char end_table[] = "</table></div>\n";

// ---- Errors ----

static void put_summary(FILE *out, const json_t *report) {
  const json_t *worst = json_array_get(json_object_get(report, "tensors"), 0), *output;
  if (worst) {
    fputs("<p>The worst tensor is the ", out);
    put_text(out, qopt_report_text(worst, "role"));
    fputs(" of <b class=name>", out);
    put_text(out, qopt_report_text(worst, "layer"));
    fputs("</b>.</p>\n", out);
  }
  size_t i;
  json_array_foreach(json_object_get(report, "outputs"), i, output) {
    fputs("<p>Signal to noise of the output <span class=name>", out);
    put_text(out, qopt_report_text(output, "name"));
    fprintf(out, "</span>, in dB: <b>%s</b></p>\n",
            qopt_report_snr(output, "accumulated_snr").text);
  }
}

enum { CHART_WIDTH = 1000, CHART_HEIGHT = 240, MARGIN = 50, GRID_DB = 10, CHART_LIMIT_DB = 80 };

typedef struct chart {
  const json_t *tensors;
  int bottom, top; ///< In dB.
} chart;

static int chart_y(const chart *c, double snr) {
  return 10 +
         (int)(CHART_HEIGHT * (c->top - fmin(fmax(snr, c->bottom), c->top)) / (c->top - c->bottom));
}

static void put_series(FILE *out, const chart *c, const char *name, const char *field) {
  size_t count = json_array_size(c->tensors), i;
  const json_t *tensor;
  fprintf(out, "<g class=%s>", name);
  json_array_foreach(c->tensors, i, tensor) {
    double along = (fmin(fmax(qopt_report_number(tensor, "position"), 0), (double)count) + 0.5) /
                   (double)count;
    fprintf(out, "<circle cx=%d cy=%d r=%d><title>", MARGIN + (int)(along * (CHART_WIDTH - MARGIN)),
            chart_y(c, qopt_report_number(tensor, field)), i == 0 ? 6 : 3);
    put_text(out, qopt_report_text(tensor, "layer"));
    fprintf(out, ": %s</title></circle>\n", qopt_report_snr(tensor, field).text);
  }
  fputs("</g>", out);
}

static chart put_chart(FILE *out, const json_t *tensors) {
  chart c = {tensors, 0, GRID_DB};
  size_t i;
  const json_t *tensor;
  json_array_foreach(tensors, i, tensor) {
    double snr = qopt_report_number(tensor, "local_snr");
    while (snr > c.top && snr < QOPT_EXACT_DB && c.top < CHART_LIMIT_DB)
      c.top += GRID_DB;
    c.bottom = fmin(snr, qopt_report_number(tensor, "accumulated_snr")) < 0 ? -GRID_DB : c.bottom;
  }
  fprintf(out,
          "<h2>Signal to noise, from the first layer to the last</h2><p class=note>Higher is "
          "better. <b class=local>Local</b> counts a tensor's own rounding, and <b "
          "class=accumulated>accumulated</b> also all that came before it. The large "
          "dots are the worst tensor.</p>"
          "<svg viewBox='0 0 %d %d' role=img aria-label='The table below, in the order of the "
          "layers'>",
          CHART_WIDTH, CHART_HEIGHT + 20);
  for (int snr = c.bottom; snr <= c.top; snr += GRID_DB) {
    int y = chart_y(&c, snr);
    fprintf(out, "<line x1=%d x2=%d y1=%d y2=%d /><text x=%d y=%d text-anchor=end>%d dB</text>\n",
            MARGIN, CHART_WIDTH, y, y, MARGIN - 6, y + 4, snr);
  }
  put_series(out, &c, "accumulated", "accumulated_snr");
  put_series(out, &c, "local", "local_snr");
  fputs("</svg>\n", out);
  return c;
}

static void put_tensors(FILE *out, const json_t *report) {
  const json_t *tensors = json_object_get(report, "tensors");
  const char *unit = qopt_report_effect_unit(report);
  chart c = put_chart(out, tensors);
  begin_table(
      out, "Quantized tensors, worst first",
      "Clipped values lay beyond the codes' range. Flushed ones became zero.",
      qopt_labelf(
          "<th>Layer<th>Tensor<th>Format<th class=number>Local dB<th class=number>Accumulated "
          "dB<th class=number>Clipped<th class=number>Flushed%s%s",
          unit ? "<th class=number>Effect: " : "", unit ? unit : "")
          .text);
  size_t i;
  const json_t *tensor;
  json_array_foreach(tensors, i, tensor) {
    fputs("<tr title='", out);
    put_text(out, qopt_report_text(tensor, "location"));
    fputs("'>", out);
    put_cell(out, "name", qopt_report_text(tensor, "layer"));
    put_cell(out, "", qopt_report_text(tensor, "role"));
    put_cell(out, "", qopt_report_text(tensor, "format"));
    for (int k = 0; k < 2; k++) {
      const char *field = k ? "accumulated_snr" : "local_snr";
      put_bar(out, qopt_report_number(tensor, field) / c.top, qopt_report_snr(tensor, field));
    }
    put_cell(out, "number", qopt_report_share(tensor, "clipped").text);
    put_cell(out, "number", qopt_report_share(tensor, "flushed").text);
    if (unit)
      put_cell(out, "number", qopt_report_effect(tensor).text);
  }
  fputs(end_table, out);
}

// ---- What the compiler did ----

static void put_kernels(FILE *out, const json_t *kernels) {
  double total = 0, longest = 0;
  size_t i, k;
  const json_t *kernel, *op;
  json_array_foreach(kernels, i, kernel) {
    total += qopt_report_number(kernel, "seconds");
    longest = fmax(longest, qopt_report_number(kernel, "seconds"));
  }
  qopt_label note = qopt_labelf("Launches in one call: %zu.", json_array_size(kernels));
  if (total > 0)
    note = qopt_labelf("%s Together they take %.3g ms.", note.text, 1e3 * total);
  begin_table(out, "Kernels", note.text, "<th>Name<th>Kind<th>Code<th class=number>Microseconds");
  json_array_foreach(kernels, i, kernel) {
    double seconds = qopt_report_number(kernel, "seconds");
    fputs("<tr title='", out);
    json_array_foreach(json_object_get(kernel, "ops"), k, op) {
      put_text(out, json_is_string(op) ? json_string_value(op) : "");
      fputc(' ', out);
    }
    fputs("'>", out);
    put_cell(out, "name", qopt_report_text(kernel, "name"));
    put_cell(out, "", qopt_report_text(kernel, "kind"));
    put_cell(out, "", qopt_report_text(kernel, "impl"));
    put_bar(out, total > 0 ? seconds / longest : 0,
            total > 0 ? qopt_labelf("%.1f", 1e6 * seconds) : qopt_labelf("-"));
  }
  fputs(end_table, out);
}

/// Lists the rewrites that were declined, or the operators that were left to PyTorch.
static void put_refusals(FILE *out, const char *title, const json_t *items, const char *name) {
  size_t i, count = 0;
  const json_t *item;
  json_array_foreach(items, i, item) {
    if (json_is_true(json_object_get(item, "applied")))
      continue;
    if (count++ == 0)
      begin_table(out, title, "", "<th>Name<th>Reason<th>Place");
    fputs("<tr>", out);
    put_cell(out, "name", qopt_report_text(item, name));
    put_cell(out, "", qopt_report_text(item, "reason"));
    put_cell(out, "name", qopt_report_text(item, "location"));
  }
  if (count > 0)
    fputs(end_table, out);
  else
    fprintf(out, "<h2>%s</h2><p class=note>None.</p>\n", title);
}

static void put_page(FILE *out, const json_t *report) {
  fprintf(out,
          "<!doctype html><html lang=en><meta charset=utf-8>"
          "<meta name=viewport content='width=device-width'>"
          "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src "
          "'unsafe-inline'\"><title>qopt report</title><style>\n%s</style><h1>qopt report</h1>\n",
          qopt_report_style);
  put_summary(out, report);
  if (json_array_size(json_object_get(report, "tensors")) > 0)
    put_tensors(out, report);
  put_kernels(out, json_object_get(report, "kernels"));
  put_refusals(out, "Declined rewrites", json_object_get(report, "rewrites"), "name");
  put_refusals(out, "Left to PyTorch", json_object_get(report, "fallbacks"), "op");
  if (json_object_get(report, "slow_paths"))
    put_refusals(out, "Dequantized at run time", json_object_get(report, "slow_paths"), "product");
  fputs("</html>\n", out);
}

qopt_status qopt_report_format_html(const char *json, qopt_write_fn write, void *user) {
  json_t *report;
  QOPT_TRY(qopt_report_parse(json, &report));
  char *page = NULL;
  size_t size = 0;
  FILE *out = open_memstream(&page, &size);
  if (out)
    put_page(out, report);
  bool is_whole = out && fclose(out) == 0;
  if (is_whole)
    write(user, page, size);
  free(page);
  json_decref(report);
  return is_whole ? QOPT_OK : qopt_fail(QOPT_OUT_OF_MEMORY, "out of memory");
}
