// Reading a report's JSON, any part of which may be missing.
#pragma once

#include "dialect/ir.h"

#include <jansson.h>
#include <qopt/runtime.h>

/// The signal-to-noise ratio that stands for no noise. Its negative stands for no signal, or NaN.
#define QOPT_EXACT_DB 300.0

/// The caller releases `*report`.
QOPT_MUST_USE qopt_status qopt_report_parse(const char *json, json_t **report);

static inline const char *qopt_report_text(const json_t *object, const char *name) {
  const char *text = json_string_value(json_object_get(object, name));
  return text ? text : "";
}
static inline double qopt_report_number(const json_t *object, const char *name) {
  return json_number_value(json_object_get(object, name));
}

/// "31.4", "exact" or "lost".
qopt_label qopt_report_snr(const json_t *object, const char *name);
/// "0.25%", or "-" if it is not known.
qopt_label qopt_report_share(const json_t *object, const char *name);
/// The heading for the tensors' effects, or NULL if the report has none.
const char *qopt_report_effect_unit(const json_t *report);
/// "1.25e-03", or "-" if it is not known.
qopt_label qopt_report_effect(const json_t *tensor);
