// Compiling a partition, and running it.
//
// qopt's code assumes things of dynamic sizes that ONNX does not, such as that two which meet in an
// operator are equal. It checks them before it runs. When inputs fail that check, the partition is
// compiled again for them: first with the sizes that are 1 fixed, and then with all of them fixed.
#include "provider/session.h"
#include "runtime/module/module.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static OrtStatus *from_qopt(qopt_status status) {
  return status == QOPT_OK ? NULL : ort_fail(ORT_EP_FAIL, "%s", qopt_last_error());
}

// ---- Compiling ----

typedef enum fixing { FIX_NOTHING, FIX_ONES, FIX_ALL } fixing;

typedef struct compilation {
  ort_piece *piece;
  fixing fixes;
  const OrtKernelContext *context; ///< NULL while the session loads.
  const DLTensor *inputs;          ///< The same.
  ort_variant *variant;
  qopt_program *program;
} compilation;

static int64_t count_elements(const DLTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++)
    count *= tensor->shape[axis];
  return count;
}

static int64_t element_of(const DLTensor *tensor, int index) {
  qopt_format format = qopt_format_from_dlpack(tensor->dtype);
  return format == QOPT_I64 ? ((const int64_t *)tensor->data)[index]
                            : (int64_t)qopt_format_load(format, tensor->data, index);
}

/// Lengths keep a common name only if they are still equal.
static ort_length refit(ort_scope *s, ort_length planned, int64_t actual, fixing fixes) {
  if (fixes == FIX_ALL || actual <= 1 || (!planned.name && planned.number == actual))
    return (ort_length){actual};
  bool is_named = planned.name && *planned.name;
  return (ort_length){0, is_named ? ort_text(s, "%s at %" PRId64, planned.name, actual) : ""};
}

static ort_type type_for(ort_scope *s, const ort_type *planned, const DLTensor *tensor,
                         fixing fixes) {
  if (tensor->ndim > QOPT_MAX_RANK)
    ort_check(s, ort_fail(ORT_EP_FAIL, "a tensor has more than %d axes", QOPT_MAX_RANK));
  int64_t count = planned->num_elements > 0 ? count_elements(tensor) : 0;
  ort_type type = {planned->data_type, tensor->ndim,
                   .num_elements = count <= ORT_MAX_ELEMENTS ? (int)count : 0};
  for (int axis = 0; axis < type.rank; axis++)
    type.shape[axis] = refit(s, planned->shape[axis], tensor->shape[axis], count ? FIX_ALL : fixes);
  for (int i = 0; i < type.num_elements; i++)
    type.elements[i] = refit(s, planned->elements[i], element_of(tensor, i), fixes);
  return type;
}

/// What another split of the nodes might get round has the code ORT_NOT_IMPLEMENTED.
static void check_compiler(ort_scope *s, qopt_status status) {
  bool is_fatal = status == QOPT_OUT_OF_MEMORY || status == QOPT_IO_ERROR;
  if (status != QOPT_OK)
    ort_check(s, ort_fail(is_fatal ? ORT_EP_FAIL : ORT_NOT_IMPLEMENTED, "%s", qopt_last_error()));
}

static void compile_in_scope(ort_scope *s, void *user) {
  compilation *c = user;
  const ort_piece *piece = c->piece;
  const ort_part *part = &piece->part;
  ort_variant *variant = c->variant;
  variant->types = ORT_NEW(s, ort_type, part->num_inputs);
  for (int i = 0; i < part->num_inputs; i++)
    variant->types[i] = c->inputs ? type_for(s, &part->inputs[i]->type, &c->inputs[i], c->fixes)
                                  : part->inputs[i]->type;
  check_compiler(s, ort_create_program(piece->session, &c->program));
  for (int i = 0; i < part->num_constants; i++) {
    const OrtValue *constant = part->constants[i]->constant;
    DLTensor view;
    if (c->context)
      ort_check(s, ort_api->KernelContext_GetInput(c->context, piece->places[part->num_inputs + i],
                                                   &constant));
    ort_check(s, ort_view(constant, &view));
    check_compiler(s, qopt_program_bind_constant(c->program, part->constants[i]->name, &view));
  }
  ProtobufCBinaryData model = ort_write_part(s, piece->graph, part, variant->types);
  check_compiler(
      s, qopt_program_read(c->program, QOPT_INPUT_ONNX, piece->graph->name, model.data, model.len));
  check_compiler(s, qopt_program_jit(c->program, &variant->module));
  ort_check(s, from_qopt(qopt_module_entry(variant->module, NULL, &variant->entry)));
}

static void free_variant(ort_variant *variant) {
  if (variant->module)
    qopt_module_unload(variant->module);
  ort_scope_free(&variant->scope);
  *variant = (ort_variant){0};
}

static OrtStatus *compile(compilation c) {
  free_variant(c.variant);
  OrtStatus *status = ort_scope_run(&c.variant->scope, compile_in_scope, &c);
  qopt_program_destroy(c.program);
  if (status)
    free_variant(c.variant);
  else
    c.piece->num_compiled++;
  return status;
}

// ---- One run ----

typedef struct run {
  ort_piece *piece;
  OrtKernelContext *context;
  DLTensor *inputs; ///< The part's.
  /// The rest are for the variant that is being tried.
  DLTensor *arguments, *outputs;
  int num_arguments;
  int64_t (*carrier_shapes)[2], (*output_shapes)[QOPT_MAX_RANK];
} run;

/// Passes an input with known elements as model.h describes. False if it has other elements.
static bool pass_as_sizes(run *r, const ort_type *type, const DLTensor *input) {
  if (input->ndim != type->rank || count_elements(input) != type->num_elements)
    return false;
  for (int i = 0; i < type->num_elements; i++) {
    int64_t element = element_of(input, i), *shape = r->carrier_shapes[r->num_arguments];
    if (type->elements[i].name ? element < 0 : element != type->elements[i].number)
      return false;
    if (!type->elements[i].name)
      continue;
    shape[0] = element;
    r->arguments[r->num_arguments++] =
        (DLTensor){input->data, {kDLCPU}, 2, qopt_format_to_dlpack(QOPT_U8), shape};
  }
  return true;
}

/// Why the variant cannot take the run's inputs. If it can, this prepares the call and gives NULL.
static const char *misfit(run *r, const ort_variant *variant) {
  r->num_arguments = 0;
  for (int i = 0; i < r->piece->part.num_inputs; i++) {
    if (variant->types[i].num_elements == 0)
      r->arguments[r->num_arguments++] = r->inputs[i];
    else if (!pass_as_sizes(r, &variant->types[i], &r->inputs[i]))
      return "a computed shape is not of the form that it was compiled for";
  }
  qopt_status status = qopt_entry_check_inputs(variant->entry, r->arguments, r->num_arguments);
  if (status == QOPT_OK)
    status =
        qopt_entry_output_shapes(variant->entry, r->arguments, r->num_arguments, r->output_shapes);
  return status == QOPT_OK ? NULL : qopt_last_error();
}

static const ort_variant *find_variant(run *r) {
  for (const ort_variant *v = r->piece->variants; v < r->piece->variants + ORT_MAX_VARIANTS; v++)
    if (v->module && !misfit(r, v))
      return v;
  return NULL;
}

static OrtStatus *call(run *r, const ort_variant *variant) {
  const ort_part *part = &r->piece->part;
  const size_t *places = r->piece->places + part->num_inputs + part->num_constants;
  for (int i = 0; i < part->num_outputs; i++) {
    OrtValue *output;
    ORT_TRY(ort_api->KernelContext_GetOutput(r->context, places[i], r->output_shapes[i],
                                             qopt_entry_output(variant->entry, i)->rank, &output));
    ORT_TRY(ort_view(output, &r->outputs[i]));
  }
  return from_qopt(qopt_entry_call(variant->entry, r->arguments, r->num_arguments, r->outputs,
                                   part->num_outputs));
}

/// Compiles a variant that fits, unless another run just has, and calls it.
static OrtStatus *recompile_and_call(run *r) {
  ort_piece *piece = r->piece;
  const ort_variant *found = find_variant(r);
  if (found)
    return call(r, found);
  char message[1024];
  snprintf(message, sizeof message, "qopt compiles a partition again for these inputs: %s",
           misfit(r, &piece->variants[0]));
  ort_log(piece->session, ORT_LOGGING_LEVEL_WARNING, message);

  ort_variant *variant = &piece->variants[1 + (piece->num_compiled - 1) % (ORT_MAX_VARIANTS - 1)];
  compilation c = {piece, FIX_ONES, r->context, r->inputs, variant};
  if (!piece->needs_fixed_sizes)
    ort_api->ReleaseStatus(compile(c));
  if (piece->needs_fixed_sizes || !variant->module || misfit(r, variant)) {
    c.fixes = FIX_ALL;
    OrtStatus *status = compile(c);
    const char *problem =
        status ? ort_api->GetErrorMessage(status) + strlen("qopt: ") : misfit(r, variant);
    OrtStatus *failure = problem ? ort_fail(ORT_EP_FAIL, "%s", problem) : NULL;
    ort_api->ReleaseStatus(status);
    ORT_TRY(failure);
    piece->needs_fixed_sizes = true;
  }
  ORT_TRY(call(r, variant));
  return ort_write_report(piece->session);
}

static OrtStatus *run_piece(run *r) {
  ort_piece *piece = r->piece;
  for (int i = 0; i < piece->part.num_inputs; i++) {
    const OrtValue *input;
    ORT_TRY(ort_api->KernelContext_GetInput(r->context, piece->places[i], &input));
    ORT_TRY(ort_view(input, &r->inputs[i]));
  }
  pthread_rwlock_rdlock(&piece->lock);
  const ort_variant *variant = find_variant(r);
  OrtStatus *status = variant ? call(r, variant) : NULL;
  pthread_rwlock_unlock(&piece->lock);
  if (variant)
    return status;
  pthread_rwlock_wrlock(&piece->lock);
  status = recompile_and_call(r);
  pthread_rwlock_unlock(&piece->lock);
  return status;
}

static OrtStatus *learn_threads(ort_session *session, const OrtKernelContext *context) {
  int count = 0;
  pthread_mutex_lock(&session->lock);
  OrtStatus *status = session->threads ? NULL : ort_count_threads(context, &count);
  if (count)
    session->threads = count;
  pthread_mutex_unlock(&session->lock);
  return count ? ort_write_report(session) : status;
}

static OrtStatus *compute(OrtNodeComputeInfo *kernel, void *state, OrtKernelContext *context) {
  (void)state;
  ort_piece *piece = (ort_piece *)kernel;
  if (!piece->session->threads)
    ORT_TRY(learn_threads(piece->session, context));
  size_t num_inputs = piece->part.num_inputs, num_outputs = piece->part.num_outputs,
         room = num_inputs;
  for (size_t i = 0; i < num_inputs; i++)
    room += piece->part.inputs[i]->type.num_elements ? ORT_MAX_ELEMENTS : 0;
  run r = {piece, context, calloc(num_inputs + room + num_outputs, sizeof(DLTensor)),
           .carrier_shapes = calloc(room + 1, sizeof *r.carrier_shapes),
           .output_shapes = calloc(num_outputs, sizeof *r.output_shapes)};
  OrtStatus *status;
  if (r.inputs && r.carrier_shapes && r.output_shapes) {
    r.arguments = r.inputs + num_inputs;
    r.outputs = r.arguments + room;
    int threads_before = ort_use_threads(piece->session->threads);
    status = run_piece(&r);
    qopt_set_threads(threads_before);
  } else {
    status = ort_fail(ORT_FAIL, "out of memory");
  }
  free(r.inputs);
  free(r.carrier_shapes);
  free(r.output_shapes);
  return status;
}

// ---- Pieces ----

static OrtStatus *create_state(OrtNodeComputeInfo *kernel, OrtNodeComputeContext *context,
                               void **state) {
  (void)context;
  *state = kernel;
  return NULL;
}

static void release_state(OrtNodeComputeInfo *kernel, void *state) {
  (void)kernel, (void)state;
}

OrtStatus *ort_piece_compile(ort_piece *piece) {
  ORT_TRY(compile((compilation){piece, FIX_NOTHING, .variant = &piece->variants[0]}));
  piece->kernel = (OrtNodeComputeInfo){ORT_NEEDED_VERSION, create_state, compute, release_state};
  pthread_rwlock_init(&piece->lock, NULL);
  return NULL;
}

void ort_piece_free(ort_piece *piece) {
  for (int i = 0; i < ORT_MAX_VARIANTS; i++)
    free_variant(&piece->variants[i]);
  pthread_rwlock_destroy(&piece->lock);
}
