// The report of a whole session: those of its pieces in turn, and the nodes that were left out.
#include "provider/session.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void ort_note_fallbacks(ort_session *session, const ort_plan *plan) {
  const ort_graph *graph = &plan->graph;
  for (const ort_node *node = graph->nodes; node < graph->nodes + graph->num_nodes; node++) {
    const Onnx__NodeProto *proto = &node->proto;
    const char *key = node->num_outputs ? node->outputs[0]->name : proto->name;
    if (!node->refusal)
      json_object_del(session->fallbacks, key); // It may have replaced a call of a function.
    else if (!node->is_assigned)
      json_object_set_new_nocheck(session->fallbacks, key,
                                  json_pack("{so so so}", "op",
                                            json_sprintf("%s%s%s", proto->domain,
                                                         *proto->domain ? "." : "", proto->op_type),
                                            "node", json_string(*proto->name ? proto->name : key),
                                            "reason", json_string(node->refusal)));
  }
}

static void add_piece(json_t *report, const ort_piece *piece) {
  json_t *own = json_loads(qopt_module_report(piece->variants[0].module), 0, NULL), *value;
  const char *key;
  json_object_foreach(own, key, value) {
    json_t *total = json_object_get(report, key);
    if (json_is_array(total))
      json_array_extend(total, value);
    else if (strcmp(key, "weight_bytes") == 0)
      json_integer_set(total, json_integer_value(total) + json_integer_value(value));
    else
      json_object_set(report, key, value);
  }
  json_array_append_new(json_object_get(report, "partitions"),
                        json_pack("{si si si}", "nodes", piece->part.num_nodes, "kernels",
                                  (int)json_array_size(json_object_get(own, "kernels")),
                                  "compilations", (int)piece->num_compiled));
  json_decref(own);
}

static json_t *make_report(const ort_session *session) {
  json_t *report = json_pack("{si s[] s[] s[] si s[] si}", "version", 1, "kernels", "rewrites",
                             "fallbacks", "weight_bytes", 0, "partitions", "threads",
                             (int)session->threads),
         *fallback;
  for (const ort_plan *plan = session->plans; plan; plan = plan->next)
    for (const ort_piece *piece = plan->pieces; piece; piece = piece->next)
      add_piece(report, piece);
  const char *key;
  json_object_foreach(session->fallbacks, key, fallback)
      json_array_append(json_object_get(report, "fallbacks"), fallback);
  return report;
}

/// Writes it whole or not at all. Returns an errno.
static int save(const json_t *report, const char *path) {
  char *partial;
  if (!report || asprintf(&partial, "%s.%d-%d.part", path, getpid(), gettid()) < 0)
    return ENOMEM;
  errno = EIO;
  int error = json_dump_file(report, partial, JSON_INDENT(2)) == 0 && rename(partial, path) == 0
                  ? 0
                  : errno;
  if (error)
    unlink(partial);
  free(partial);
  return error;
}

OrtStatus *ort_write_report(ort_session *session) {
  const char *path = session->settings.report;
  if (!path)
    return NULL;
  pthread_mutex_lock(&session->lock);
  json_t *report = make_report(session);
  int error = save(report, path);
  json_decref(report);
  pthread_mutex_unlock(&session->lock);
  return error ? ort_fail(ORT_EP_FAIL, "cannot write the report '%s': %s", path, strerror(error))
               : NULL;
}
