// What ONNX Runtime asks of the provider while it loads a model.
//
// It first asks which nodes the provider takes, and a failure after that fails the whole load. So
// the pieces are compiled before the answer is given, and ONNX Runtime's Compile only finds them.
#include "provider/session.h"

#include <stdlib.h>
#include <string.h>

// ---- Settings ----

typedef struct configuration {
  ort_settings *settings;
  const OrtKeyValuePairs *entries;
} configuration;

static const char **split_list(ort_scope *s, const char *list) {
  const char **words = ORT_NEW(s, const char *, strlen(list) + 1);
  char *rest = ort_text(s, "%s", list);
  for (int count = 0; rest && *rest;)
    words[count++] = strsep(&rest, ",");
  return words;
}

static void set_option(ort_scope *s, ort_settings *settings, const char *name, const char *value) {
  enum { MAX_THREADS = 1 << 16 };
  char *end;
  long number = strtol(value, &end, 10);
  bool is_number = *value && !*end && number >= 0 && number <= MAX_THREADS;
  if (strcmp(name, "cpu") == 0)
    settings->cpu = ort_text(s, "%s", value);
  else if (strcmp(name, "disable") == 0)
    settings->disabled = split_list(s, value);
  else if (strcmp(name, "report") == 0)
    settings->report = ort_text(s, "%s", value);
  else if (strcmp(name, "threads") == 0 && is_number)
    settings->threads = (int)number;
  else if (strcmp(name, "strict") == 0 && is_number && number <= 1)
    settings->is_strict = number;
  else
    ort_check(s, ort_fail(ORT_INVALID_ARGUMENT,
                          "cannot set '%s' to '%s'; the options are cpu, disable, report, threads "
                          "(a number) and strict (0 or 1)",
                          name, value));
}

static void read_settings(ort_scope *s, void *user) {
  static const char prefix[] = "ep.qopt.";
  const configuration *c = user;
  const char *const *keys, *const *values;
  size_t count;
  ort_api->GetKeyValuePairs(c->entries, &keys, &values, &count);
  for (size_t i = 0; i < count; i++)
    if (strncmp(keys[i], prefix, strlen(prefix)) == 0)
      set_option(s, c->settings, keys[i] + strlen(prefix), values[i]);
}

qopt_status ort_create_program(const ort_session *session, qopt_program **program) {
  const ort_settings *settings = &session->settings;
  const char *const options[][2] = {{"copy-constants", "true"},
                                    {"equate-sizes", "true"},
                                    {"cpu", settings->cpu ? settings->cpu : "native"}};
  qopt_status status = qopt_program_create(program);
  for (size_t i = 0; status == QOPT_OK && i < sizeof options / sizeof *options; i++)
    status = qopt_program_set_option(*program, options[i][0], options[i][1]);
  for (const char **name = settings->disabled; status == QOPT_OK && name && *name; name++)
    status = qopt_program_set_option(*program, "disable", *name);
  return status;
}

void ort_log(const ort_session *session, OrtLoggingLevel level, const char *message) {
  ort_api->ReleaseStatus(
      ort_api->Logger_LogMessage(session->logger, level, message, "qopt", 0, ""));
}

// ---- Claiming nodes ----

static void drop_latest_plan(ort_session *session) {
  ort_plan *plan = session->plans;
  session->plans = plan->next;
  for (ort_piece *piece = plan->pieces; piece; piece = piece->next)
    ort_piece_free(piece);
  ort_graph_free(&plan->graph);
  free(plan);
}

typedef struct claim {
  const ort_session *session;
  OrtEpGraphSupportInfo *answer;
} claim;

/// The fused nodes keep their constants as inputs, for when a piece is compiled again.
static void claim_pieces(ort_scope *s, void *user) {
  const claim *c = user;
  const ort_plan *plan = c->session->plans;
  for (int i = 0; c->session->settings.is_strict && i < plan->graph.num_nodes; i++) {
    const ort_node *node = &plan->graph.nodes[i];
    if (node->refusal && !node->is_assigned)
      ort_check(s,
                ort_fail(ORT_EP_FAIL, "%s: %s at '%s' would be left to ONNX Runtime: %s",
                         plan->graph.name, node->proto.op_type, node->proto.name, node->refusal));
  }
  for (const ort_piece *piece = plan->pieces; piece; piece = piece->next) {
    const OrtNode **nodes = ORT_NEW(s, const OrtNode *, piece->part.num_nodes);
    for (int i = 0; i < piece->part.num_nodes; i++)
      nodes[i] = piece->part.nodes[i]->source;
    ort_check(s, ort_api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(
                     c->answer, nodes, piece->part.num_nodes,
                     &(OrtNodeFusionOptions){ORT_NEEDED_VERSION}));
  }
}

static OrtStatus *plan_graph(ort_session *session, const OrtGraph *graph,
                             OrtEpGraphSupportInfo *answer) {
  if (session->plans && !session->plans->is_accepted) // It asks once before it inlines functions.
    drop_latest_plan(session);
  ort_plan *plan = calloc(1, sizeof *plan);
  if (!plan)
    return ort_fail(ORT_FAIL, "out of memory");
  plan->next = session->plans;
  session->plans = plan;
  ORT_TRY(ort_graph_read(graph, &plan->graph));
  ORT_TRY(ort_partition(session, plan));
  ort_note_fallbacks(session, plan);
  ORT_TRY(ort_write_report(session));
  return ort_scope_run(&plan->graph.scope, claim_pieces, &(claim){session, answer});
}

typedef struct any_claim {
  const OrtGraph *graph;
  OrtEpGraphSupportInfo *answer;
} any_claim;

static void claim_any_node(ort_scope *s, void *user) {
  const any_claim *c = user;
  size_t count;
  ort_check(s, ort_api->Graph_GetNumNodes(c->graph, &count));
  const OrtNode **nodes = ORT_NEW(s, const OrtNode *, count);
  ort_check(s, ort_api->Graph_GetNodes(c->graph, nodes, count));
  for (size_t i = 0; i < count; i++) {
    const char *owner = NULL;
    ort_check(s, ort_api->Node_GetEpName(nodes[i], &owner));
    if (owner && *owner)
      continue;
    ort_check(
        s, ort_api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(c->answer, &nodes[i], 1, NULL));
    return;
  }
}

/// ONNX Runtime only logs a failure here, and then runs the whole model itself. So a failure is
/// kept, and one node is claimed in order to report it from `compile`.
static OrtStatus *get_capability(OrtEp *provider, const OrtGraph *graph,
                                 OrtEpGraphSupportInfo *answer) {
  ort_session *session = (ort_session *)provider;
  int threads_before = ort_use_threads(session->threads);
  if (!session->failure)
    session->failure = plan_graph(session, graph, answer);
  qopt_set_threads(threads_before);
  return session->failure
             ? ort_scope_run(&session->scope, claim_any_node, &(any_claim){graph, answer})
             : NULL;
}

// ---- Joining pieces to their fused nodes ----

typedef struct fusion {
  const ort_plan *plan;
  const OrtNode *node;
  OrtNodeComputeInfo **kernel;
} fusion;

/// The names of the node's inputs or outputs, ending with NULL.
static const char **port_names(ort_scope *s, const OrtNode *node, bool wants_outputs) {
  size_t count;
  ort_check(
      s, (wants_outputs ? ort_api->Node_GetNumOutputs : ort_api->Node_GetNumInputs)(node, &count));
  const OrtValueInfo **infos = ORT_NEW(s, const OrtValueInfo *, count);
  const char **names = ORT_NEW(s, const char *, count);
  ort_check(
      s, (wants_outputs ? ort_api->Node_GetOutputs : ort_api->Node_GetInputs)(node, infos, count));
  for (size_t i = 0; i < count; i++)
    ort_check(s, ort_api->GetValueInfoName(infos[i], &names[i]));
  return names;
}

static size_t *find_places(ort_scope *s, const char *const *names, ort_value *const *values,
                           int count, size_t *places) {
  for (int i = 0; i < count; i++) {
    for (places[i] = 0; names[places[i]] && strcmp(names[places[i]], values[i]->name) != 0;)
      places[i]++;
    if (!names[places[i]])
      ort_check(s, ort_fail(ORT_EP_FAIL, "the fused node lacks '%s'", values[i]->name));
  }
  return places + count;
}

static bool gives_exactly(const ort_part *part, const char *const *names) {
  int count = 0;
  bool has_first = false;
  for (; names[count]; count++)
    has_first |= strcmp(names[count], part->outputs[0]->name) == 0;
  return has_first && count == part->num_outputs;
}

static void join_piece(ort_scope *s, void *user) {
  const fusion *f = user;
  const char **inputs = port_names(s, f->node, false), **outputs = port_names(s, f->node, true);
  for (ort_piece *piece = f->plan->pieces; piece; piece = piece->next) {
    const ort_part *part = &piece->part;
    if (!gives_exactly(part, outputs))
      continue;
    size_t *places = find_places(s, inputs, part->inputs, part->num_inputs, piece->places);
    places = find_places(s, inputs, part->constants, part->num_constants, places);
    find_places(s, outputs, part->outputs, part->num_outputs, places);
    *f->kernel = &piece->kernel;
    return;
  }
  ort_check(s, ort_fail(ORT_EP_FAIL, "ONNX Runtime has fused other nodes than were claimed"));
}

static OrtStatus *compile(OrtEp *provider, const OrtGraph **graphs, const OrtNode **fused_nodes,
                          size_t count, OrtNodeComputeInfo **kernels, OrtNode **context_nodes) {
  (void)graphs, (void)context_nodes;
  const ort_session *session = (ort_session *)provider;
  if (session->failure)
    return ort_api->CreateStatus(ORT_EP_FAIL, ort_api->GetErrorMessage(session->failure));
  ort_plan *plan = session->plans;
  plan->is_accepted = true;
  for (size_t i = 0; i < count; i++)
    ORT_TRY(ort_scope_run(&plan->graph.scope, join_piece,
                          &(fusion){plan, fused_nodes[i], &kernels[i]}));
  return NULL;
}

// ---- Sessions ----

/// The pieces go with the session.
static void release_kernels(OrtEp *provider, OrtNodeComputeInfo **kernels, size_t count) {
  (void)provider, (void)kernels, (void)count;
}

static const char *get_name(const OrtEp *provider) {
  (void)provider;
  return "qopt";
}

static OrtStatus *configure(ort_session *session, const OrtSessionOptions *options) {
  OrtKeyValuePairs *entries;
  ORT_TRY(ort_api->GetSessionOptionsConfigEntries(options, &entries));
  OrtStatus *status =
      ort_scope_run(&session->scope, read_settings, &(configuration){&session->settings, entries});
  ort_api->ReleaseKeyValuePairs(entries);
  ORT_TRY(status);
  session->threads = session->settings.threads;
  qopt_program *trial = NULL;
  if (ort_create_program(session, &trial) != QOPT_OK)
    status = ort_fail(ORT_INVALID_ARGUMENT, "%s", qopt_last_error());
  qopt_program_destroy(trial);
  return status;
}

OrtStatus *ort_session_create(const OrtSessionOptions *options, const OrtLogger *logger,
                              ort_session **session) {
  ort_session *created = calloc(1, sizeof *created);
  if (!created)
    return ort_fail(ORT_FAIL, "out of memory");
  *created = (ort_session){{ORT_NEEDED_VERSION, get_name, get_capability, compile, release_kernels},
                           logger,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .fallbacks = json_object()};
  OrtStatus *status = configure(created, options);
  if (status)
    ort_session_destroy(created);
  *session = status ? NULL : created;
  return status;
}

void ort_session_destroy(ort_session *session) {
  while (session->plans)
    drop_latest_plan(session);
  ort_api->ReleaseStatus(session->failure);
  json_decref(session->fallbacks);
  ort_scope_free(&session->scope);
  free(session);
}
