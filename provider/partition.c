// Splitting a graph between qopt and ONNX Runtime.
//
// The two take turns. qopt has the even stages, each of which is one partition, and ONNX Runtime
// has the odd ones. A node reads only its own stage and earlier ones, so no path leaves a partition
// and comes back, and there are as few partitions as the refused nodes allow.
#include "provider/session.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef struct planner {
  ort_session *session;
  ort_graph *graph;
  ort_piece **last; ///< Where the next piece is linked in.
  qopt_program *program;
  json_t *survey;
} planner;

// ---- What qopt takes ----

static void parse_survey(void *user, const char *data, size_t size) {
  ((planner *)user)->survey = json_loadb(data, size, 0, NULL);
}

static void check_qopt(ort_scope *s, qopt_status status) {
  if (status != QOPT_OK)
    ort_check(s, ort_fail(ORT_EP_FAIL, "%s", qopt_last_error()));
}

static int read_lengths(ort_scope *s, const json_t *list, ort_length *lengths, size_t capacity) {
  size_t count = json_array_size(list) <= capacity ? json_array_size(list) : 0;
  for (size_t i = 0; i < count; i++) {
    const json_t *length = json_array_get(list, i);
    const char *name = json_string_value(length);
    lengths[i] = (ort_length){json_integer_value(length), name ? ort_text(s, "%s", name) : NULL};
  }
  return (int)count;
}

/// qopt often knows more of a value's shape than ONNX Runtime does.
static void learn_type(ort_scope *s, ort_value *value, const json_t *known) {
  ort_type *type = &value->type;
  type->rank = read_lengths(s, json_object_get(known, "shape"), type->shape, QOPT_MAX_RANK);
  type->num_elements =
      read_lengths(s, json_object_get(known, "elements"), type->elements, ORT_MAX_ELEMENTS);
}

static void survey(ort_scope *s, planner *p) {
  ort_graph *graph = p->graph;
  check_qopt(s, ort_create_program(p->session, &p->program));
  for (int i = 0; i < graph->num_values; i++) {
    DLTensor view;
    if (!graph->values[i]->constant)
      continue;
    ort_check(s, ort_view(graph->values[i]->constant, &view));
    check_qopt(s, qopt_program_bind_constant(p->program, graph->values[i]->name, &view));
  }
  ProtobufCBinaryData model = ort_write_graph(s, graph);
  qopt_status status = qopt_program_survey(p->program, QOPT_INPUT_ONNX, graph->name, model.data,
                                           model.len, parse_survey, p);
  check_qopt(s, status == QOPT_UNSUPPORTED ? QOPT_OK : status);
  const char *for_all = status == QOPT_OK ? NULL : ort_text(s, "%s", qopt_last_error());
  if (status == QOPT_OK && !p->survey)
    ort_check(s, ort_fail(ORT_EP_FAIL, "%s: its names must be in UTF-8", graph->name));
  for (int i = 0; i < graph->num_nodes; i++)
    graph->nodes[i].refusal = graph->nodes[i].is_assigned ? "another provider has it" : for_all;

  const json_t *refused = json_object_get(p->survey, "refused");
  for (size_t i = 0; i < json_array_size(refused); i++) {
    json_int_t index;
    const char *reason;
    if (json_unpack(json_array_get(refused, i), "{sI ss}", "index", &index, "reason", &reason) == 0)
      graph->nodes[index].refusal = ort_text(s, "%s", reason);
  }
  for (int i = 0; i < graph->num_values; i++) {
    const json_t *known =
        json_object_get(json_object_get(p->survey, "values"), graph->values[i]->name);
    if (known)
      learn_type(s, graph->values[i], known);
  }
}

// ---- Stages ----

/// Returns the last of qopt's stages.
static int place_early(ort_graph *graph) {
  int last = 0;
  for (ort_node *node = graph->nodes; node < graph->nodes + graph->num_nodes; node++) {
    for (int i = 0; i < node->num_inputs; i++)
      if (node->inputs[i]->producer && node->inputs[i]->producer->stage > node->stage)
        node->stage = node->inputs[i]->producer->stage;
    node->stage += node->stage % 2 != (node->refusal != NULL);
    last = !node->refusal && node->stage > last ? node->stage : last;
  }
  return last;
}

/// qopt's nodes wait for their first reader. That keeps a dequantize with its product, and
/// arithmetic on shapes with the node that takes the shape.
static void delay_ours(ort_scope *s, ort_graph *graph, int last) {
  int *first_read = ORT_NEW(s, int, graph->num_nodes);
  for (int i = 0; i < graph->num_nodes; i++)
    first_read[i] = INT_MAX;
  for (int i = graph->num_nodes - 1; i >= 0; i--) {
    ort_node *node = &graph->nodes[i];
    if (!node->refusal)
      node->stage = first_read[i] > last ? last : first_read[i] - first_read[i] % 2;
    for (int k = 0; k < node->num_inputs; k++) {
      const ort_node *producer = node->inputs[k]->producer;
      if (producer && first_read[producer - graph->nodes] > node->stage)
        first_read[producer - graph->nodes] = node->stage;
    }
  }
}

// ---- Pieces ----

static bool contains(ort_value *const *values, int count, const ort_value *value) {
  for (int i = 0; i < count; i++)
    if (values[i] == value)
      return true;
  return false;
}

static void add_once(ort_value **values, int *count, ort_value *value) {
  if (!contains(values, *count, value))
    values[(*count)++] = value;
}

/// `nodes` are all of one stage between the first and the last of them.
static bool is_among(const ort_node *node, ort_node *const *nodes, int count) {
  return node && !node->refusal && node->stage == nodes[0]->stage && node >= nodes[0] &&
         node <= nodes[count - 1];
}

static ort_part describe_part(ort_scope *s, const ort_graph *graph, ort_node **nodes, int count) {
  size_t num_read = 0, num_written = 0;
  for (int i = 0; i < count; i++) {
    num_read += nodes[i]->num_inputs;
    num_written += nodes[i]->num_outputs;
  }
  ort_part part = {nodes, ORT_NEW(s, ort_value *, num_read), ORT_NEW(s, ort_value *, num_read),
                   ORT_NEW(s, ort_value *, num_written), count};
  for (const ort_node *node = graph->nodes; node < graph->nodes + graph->num_nodes; node++) {
    bool is_inside = is_among(node, nodes, count);
    for (int i = 0; i < node->num_inputs; i++) {
      ort_value *value = node->inputs[i];
      if (is_inside == is_among(value->producer, nodes, count))
        continue;
      if (!is_inside)
        add_once(part.outputs, &part.num_outputs, value);
      else if (value->constant)
        add_once(part.constants, &part.num_constants, value);
      else
        add_once(part.inputs, &part.num_inputs, value);
    }
    for (int i = 0; is_inside && i < node->num_outputs; i++)
      if (node->outputs[i]->is_returned)
        add_once(part.outputs, &part.num_outputs, node->outputs[i]);
  }
  return part;
}

/// Whether ONNX Runtime can run it without touching any elements to speak of.
static bool is_about_shapes(const ort_node *node) {
  static const char *const views[] = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"};
  for (size_t i = 0; i < sizeof views / sizeof *views; i++)
    if (strcmp(node->proto.op_type, views[i]) == 0)
      return true;
  return node->num_outputs == 1 && node->outputs[0]->type.num_elements > 0;
}

static void refuse(ort_node **nodes, int count, const char *reason) {
  for (int i = 0; i < count; i++)
    nodes[i]->refusal = reason;
}

/// Nodes that qopt takes one by one can still be too much together, as by having too many sizes.
/// They are then halved, until the fault is gone or lies in one node.
static void make_pieces(ort_scope *s, planner *p, ort_node **nodes, int count) {
  bool has_work = count == p->graph->num_nodes;
  for (int i = 0; i < count; i++)
    has_work |= !is_about_shapes(nodes[i]);
  if (!has_work) {
    refuse(nodes, count, "its partition would only compute or change shapes");
    return;
  }
  ort_piece *piece = ORT_NEW(s, ort_piece, 0);
  *piece = (ort_piece){
      .session = p->session, .graph = p->graph, .part = describe_part(s, p->graph, nodes, count)};
  const ort_part *part = &piece->part;
  piece->places = ORT_NEW(s, size_t, part->num_inputs + part->num_constants + part->num_outputs);
  if (part->num_outputs == 0) {
    refuse(nodes, count, "nothing reads its results");
    return;
  }
  OrtStatus *status = ort_piece_compile(piece);
  if (!status) {
    *p->last = piece;
    p->last = &piece->next;
    return;
  }
  if (ort_api->GetErrorCode(status) != ORT_NOT_IMPLEMENTED)
    ort_check(s, status);
  char reason[512];
  snprintf(reason, sizeof reason, "%s", ort_api->GetErrorMessage(status));
  ort_api->ReleaseStatus(status);
  ort_log(p->session, ORT_LOGGING_LEVEL_INFO, reason);
  if (count == 1) {
    refuse(nodes, count, ort_text(s, "%s", reason));
    return;
  }
  make_pieces(s, p, nodes, count / 2);
  make_pieces(s, p, nodes + count / 2, count - count / 2);
}

static void plan_pieces(ort_scope *s, void *user) {
  planner *p = user;
  ort_graph *graph = p->graph;
  survey(s, p);
  int last = place_early(graph);
  delay_ours(s, graph, last);
  ort_node **nodes = ORT_NEW(s, ort_node *, graph->num_nodes);
  for (int stage = 0; stage <= last; stage += 2) {
    int count = 0;
    for (int i = 0; i < graph->num_nodes; i++)
      if (graph->nodes[i].stage == stage)
        nodes[count++] = &graph->nodes[i];
    make_pieces(s, p, nodes, count);
    nodes += count;
  }
}

OrtStatus *ort_partition(ort_session *session, ort_plan *plan) {
  planner p = {session, &plan->graph, &plan->pieces};
  OrtStatus *status =
      plan->graph.num_nodes ? ort_scope_run(&plan->graph.scope, plan_pieces, &p) : NULL;
  qopt_program_destroy(p.program);
  json_decref(p.survey);
  return status;
}
