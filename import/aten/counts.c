#include "import/aten/counts.h"

#include "import/aten/schema.h"

#include <string.h>

static void replace_in_text(json_t *string, const char *old, const char *fresh) {
  const char *rest = json_string_value(string);
  char *text = NULL;
  for (const char *found; (found = strstr(rest, old)); rest = found + strlen(old)) {
    qopt_append_text(mlirStringRefCreate(rest, found - rest), &text);
    qopt_append_text(qopt_str(fresh), &text);
  }
  if (text) {
    qopt_append_text(qopt_str(rest), &text);
    json_string_setn(string, text, arrlenu(text));
  }
  arrfree(text);
}

static void replace_everywhere(json_t *json, const char *old, const char *fresh) {
  if (json_is_string(json))
    replace_in_text(json, old, fresh);
  for (size_t i = 0; i < json_array_size(json); i++)
    replace_everywhere(json_array_get(json, i), old, fresh);
  for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
    replace_everywhere(json_object_iter_value(at), old, fresh);
}

static json_int_t min_length(const json_t *node) {
  const json_t *inputs = json_object_get(node, "inputs");
  for (size_t i = 0; i < json_array_size(inputs); i++)
    if (strcmp(aten_text(json_array_get(inputs, i), "name"), "minlength") == 0)
      return json_integer_value(
          json_object_get(json_object_get(json_array_get(inputs, i), "arg"), "as_int"));
  return 0;
}

void aten_fix_bincount_lengths(json_t *graph) {
  const json_t *nodes = json_object_get(graph, "nodes");
  for (size_t i = 0; i < json_array_size(nodes); i++) {
    const json_t *node = json_array_get(nodes, i);
    if (!strstr(aten_text(node, "target"), "aten.bincount.") || min_length(node) <= 0)
      continue;
    const json_t *result =
        json_object_get(json_array_get(json_object_get(node, "outputs"), 0), "as_tensor");
    const json_t *meta =
        json_object_get(json_object_get(graph, "tensor_values"), aten_text(result, "name"));
    const json_t *length = json_array_get(json_object_get(meta, "sizes"), 0);
    qopt_label symbol =
        qopt_labelf("%s", aten_text(json_object_get(length, "as_expr"), "expr_str"));
    if (strncmp(symbol.text, "Symbol('u", strlen("Symbol('u")) == 0)
      replace_everywhere(graph, symbol.text, qopt_labelf("Integer(%lld)", min_length(node)).text);
  }
}
