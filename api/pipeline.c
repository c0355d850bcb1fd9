// The passes' names and order, and running a textual pipeline.
#include "api/program.h"
#include "dialect/verify.h"
#include "passes/passes.h"
#include "runtime/arch/float_mode.h"

#include <errno.h>
#include <mlir-c/Pass.h>
#include <mlir-c/RegisterEverything.h>
#include <pthread.h>
#include <string.h>

typedef struct pass_info {
  _Alignas(8) const char *name; ///< Its address is the pass's TypeID.
  const char *summary;
  qopt_pass_fn run;     ///< Either this,
  const char *pipeline; ///< or the passes that it stands for,
  bool lowers;          ///< or it is the one that leaves more than IR,
  bool is_custom;       ///< or it runs the custom passes of `point`.
  qopt_pipeline_point point;
  bool plans;        ///< It prepares emission, and has nothing to do in a lowered program.
  bool checks_input; ///< Its errors are the graph's mistakes. Any other pass's are qopt's limits.
} pass_info;

#define TO_LLVM "convert-scf-to-cf,convert-math-to-llvm,convert-arith-to-llvm,convert-cf-to-llvm"

static const pass_info passes[] = {
    {"qopt-optimize", "Run the graph passes",
     .pipeline = "qopt-import,qopt-resolve-autocast,qopt-after-import,qopt-form-experts,qopt-raise,"
                 "qopt-channels-last,qopt-fold,qopt-form-attention,qopt-form-linears,"
                 "qopt-concat-linears,qopt-arrange-experts,qopt-audit,qopt-fold-constants,"
                 "qopt-pick-rows,qopt-after-optimize"},
    {"qopt-lower", "Run the graph passes, fuse, and go on to the LLVM dialect",
     .pipeline = "qopt-optimize,qopt-expand-quantizers,qopt-fuse,qopt-generate-kernels," TO_LLVM},
    {"qopt-import", "Bring linalg, tensor, quant and arith to the ops that qopt compiles",
     qopt_pass_import},
    {"qopt-expand", "Spell every qopt op with upstream dialects", qopt_pass_expand},
    {"qopt-resolve-autocast", "Quantize the linears of autocast regions by their recipes",
     qopt_pass_resolve_autocast, .checks_input = true},
    {"qopt-after-import", "Run the custom passes and patterns that come before qopt's rewrites",
     .is_custom = true, .point = QOPT_AFTER_IMPORT},
    {"qopt-after-optimize", "Run those that come after them", .is_custom = true,
     .point = QOPT_AFTER_OPTIMIZE},
    {"qopt-cse", "Merge equal ops, and remove dead ones", qopt_pass_cse},
    {"qopt-dce", "Remove ops whose results are not used", qopt_pass_dce},
    {"qopt-normalize", "Give constants, casts and views one spelling", qopt_pass_normalize},
    {"qopt-form-experts", "Find experts, and stop sorting and repeating their rows",
     qopt_pass_form_experts},
    {"qopt-raise", "Normalize, and turn known formulas into quantizer ops", qopt_pass_raise},
    {"qopt-channels-last", "Keep tensors channels-last between convolutions, and split groups",
     qopt_pass_channels_last},
    {"qopt-fold", "Cancel or merge dequantize and quantize, through views", qopt_pass_fold},
    {"qopt-form-attention", "Find attention, and let it read its operands as they are stored",
     qopt_pass_form_attention},
    {"qopt-form-linears", "Make products and bags read codes directly", qopt_pass_form_linears},
    {"qopt-concat-linears", "Merge linears that read one input", qopt_pass_concat_linears},
    {"qopt-arrange-experts", "Let experts deliver gate and up together", qopt_pass_arrange_experts},
    {"qopt-fold-constants", "Compute what is constant, unless it would widen",
     qopt_pass_fold_constants, .checks_input = true},
    {"qopt-pick-rows", "Compute only the rows that a slice or gather keeps", qopt_pass_pick_rows},
    {"qopt-audit", "Report the products that reach no kernel, or whose weights are widened",
     qopt_pass_audit},
    {"qopt-expand-quantizers", "Spell out quantizer ops as their cheapest exact formulas",
     qopt_pass_expand_quantizers},
    {"qopt-fuse", "Group ops into kernels and epilogues", qopt_pass_fuse},
    {"qopt-generate-kernels", "Schedule kernels, plan their launches, and emit both",
     .pipeline = "qopt-schedule,qopt-plan-launches,qopt-emit-kernels"},
    {"qopt-schedule", "Choose each kernel's tiles and sweeps", qopt_pass_schedule, .plans = true},
    {"qopt-plan-launches", "Give each launch its buffers, weights and tasks",
     qopt_pass_plan_launches, .plans = true},
    {"qopt-emit-kernels", "Write kernels as vector loops, and launches as calls", .lowers = true},
};

/// qopt's passes rely on verified input, whatever came before them.
static const pass_info verify = {"qopt-verify", "Check shapes, axes and blocks"};

const char qopt_import_pipeline[] = "qopt-import,qopt-resolve-autocast";

const char *qopt_pass_name(int index, const char **summary) {
  if (index < 0 || index >= QOPT_COUNT(passes))
    return NULL;
  if (summary)
    *summary = passes[index].summary;
  return passes[index].name;
}

// ---- qopt's passes in MLIR's pass manager ----

typedef struct pass_instance {
  qopt_program *program;
  const pass_info *info;
} pass_instance;

static bool sizes_stayed_simple(MlirOperation module) {
  return !qopt_dim_take_overflow() ||
         qopt_op_error(module, "has dynamic sizes that are too complicated; fix some of them");
}

static bool plan(qopt_program *program, const pass_info *info, MlirOperation module) {
  return program->lowered.is_lowered ||
         (info->run(program->context, module) && sizes_stayed_simple(module));
}

static bool lower(qopt_program *program, MlirOperation module) {
  if (!qopt_present(program->module) || !qopt_same(module, mlirModuleGetOperation(program->module)))
    return qopt_op_error(module, "can be lowered only by a program that has read it");
  if (!program->lowered.is_lowered)
    program->lowered.is_lowered = qopt_emit_kernels(program->context, module, &program->lowered) &&
                                  sizes_stayed_simple(module);
  return program->lowered.is_lowered;
}

static qopt_status why_it_failed(const pass_info *info) {
  if (errno == ENOMEM)
    return QOPT_OUT_OF_MEMORY;
  return info->checks_input || info->is_custom ? QOPT_INVALID_ARGUMENT : QOPT_UNSUPPORTED;
}

static void run_instance(MlirOperation module, MlirExternalPass pass, void *user) {
  QOPT_USE_DEFAULT_FLOAT_MODE(); // A host's own pass manager may be the caller.
  pass_instance *instance = user;
  qopt_program *program = instance->program;
  const pass_info *info = instance->info;
  program->progress.step =
      info->lowers || info->plans ? "generating kernels" : "optimizing the graph";
  errno = 0;
  qopt_dim_take_overflow();
  bool ok = info->lowers      ? lower(program, module)
            : info->plans     ? plan(program, info, module)
            : info->is_custom ? qopt_run_custom_passes(program, info->point, module)
                              : !info->run || info->run(program->context, module);
  if (ok && (info->plans || program->lowered.is_lowered || qopt_verify(module)))
    return;
  ok = ok && !qopt_dim_take_overflow();
  // qopt-import is the first to look at upstream ops, so what it makes of them may be wrong too.
  bool is_our_bug = info->run && info->run != qopt_pass_import && !info->checks_input;
  program->context->failure = !ok          ? why_it_failed(info)
                              : is_our_bug ? QOPT_INTERNAL_ERROR
                                           : QOPT_INVALID_ARGUMENT;
  mlirExternalPassSignalFailure(pass);
}

static void do_nothing(void *user) {
  (void)user;
}

static void *share_instance(void *user) {
  return user;
}

static void add_instance(qopt_program *program, MlirOpPassManager manager, const pass_info *info) {
  pass_instance *instance = qopt_context_own(program->context, malloc(sizeof *instance), free);
  if (!instance)
    return;
  *instance = (pass_instance){program, info};
  MlirExternalPassCallbacks callbacks = {do_nothing, do_nothing, NULL, share_instance,
                                         run_instance};
  mlirOpPassManagerAddOwnedPass(
      manager, mlirCreateExternalPass(mlirTypeIDCreate(info), qopt_str(info->name),
                                      qopt_str(info->name), qopt_str(info->summary),
                                      qopt_str("builtin.module"), 0, NULL, callbacks, instance));
}

// ---- Pipelines as text ----

static MlirStringRef trim(const char *begin, const char *end) {
  while (begin < end && strchr(" \t\n", *begin))
    begin++;
  while (begin < end && strchr(" \t\n", end[-1]))
    end--;
  return mlirStringRefCreate(begin, end - begin);
}

/// Whether `element` is `anchor(...)`; if so, it becomes what is inside.
static bool unwrap(MlirStringRef *element, const char *anchor) {
  size_t length = strlen(anchor);
  if (element->length < length + 2 || strncmp(element->data, anchor, length) != 0 ||
      element->data[length] != '(' || element->data[element->length - 1] != ')')
    return false;
  *element = trim(element->data + length + 1, element->data + element->length - 1);
  return true;
}

/// Adds one of MLIR's passes. It runs on each function if asked to, or if it can run only there.
static qopt_status add_upstream(MlirOpPassManager manager, MlirStringRef element,
                                bool on_functions) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, mlirRegisterAllPasses);
  char *text = NULL, *problem = NULL;
  qopt_append_text(qopt_str(on_functions ? "func.func(" : ""), &text);
  qopt_append_text(element, &text);
  qopt_append_text(qopt_str(on_functions ? ")" : ""), &text);
  MlirLogicalResult added = mlirOpPassManagerAddPipeline(
      manager, mlirStringRefCreate(text, arrlenu(text)), qopt_append_text, &problem);
  arrput(problem, '\0');

  qopt_status status = QOPT_OK;
  if (mlirLogicalResultIsFailure(added) && !on_functions && strstr(problem, "restricted to"))
    status = add_upstream(manager, element, true);
  else if (mlirLogicalResultIsFailure(added))
    status = qopt_fail(QOPT_INVALID_ARGUMENT, "pass pipeline: %s '%.*s'",
                       strstr(problem, "does not refer to") ? "unknown pass" : "cannot add",
                       (int)element.length, element.data);
  arrfree(text);
  arrfree(problem);
  return status;
}

static qopt_status add_pipeline(qopt_program *program, MlirOpPassManager manager,
                                MlirStringRef pipeline, bool on_functions);

static qopt_status add_element(qopt_program *program, MlirOpPassManager manager,
                               MlirStringRef element, bool on_functions) {
  if (unwrap(&element, "builtin.module"))
    return add_pipeline(program, manager, element, on_functions);
  if (unwrap(&element, "func.func"))
    return add_pipeline(program, manager, element, true);
  for (int i = 0; i < QOPT_COUNT(passes); i++) {
    if (!mlirStringRefEqual(element, qopt_str(passes[i].name)))
      continue;
    if (passes[i].pipeline)
      return add_pipeline(program, manager, qopt_str(passes[i].pipeline), false);
    add_instance(program, manager, &passes[i]);
    return QOPT_OK;
  }
  QOPT_TRY(add_upstream(manager, element, on_functions));
  add_instance(program, manager, &verify);
  return QOPT_OK;
}

static qopt_status add_pipeline(qopt_program *program, MlirOpPassManager manager,
                                MlirStringRef pipeline, bool on_functions) {
  const char *start = pipeline.data, *end = start + pipeline.length;
  int depth = 0;
  for (const char *c = start; c <= end; c++) {
    if (c < end)
      depth += (*c == '(' || *c == '{') - (*c == ')' || *c == '}');
    if (depth < 0 || depth > 16 || (c == end && depth != 0))
      return qopt_fail(QOPT_INVALID_ARGUMENT, "pass pipeline: brackets do not match in '%.*s'",
                       (int)pipeline.length, pipeline.data);
    if (c < end && (*c != ',' || depth > 0))
      continue;
    if (trim(start, c).length > 0)
      QOPT_TRY(add_element(program, manager, trim(start, c), on_functions));
    start = c + 1;
  }
  return QOPT_OK;
}

qopt_status qopt_program_populate(qopt_program *program, MlirOpPassManager manager,
                                  const char *pipeline) {
  add_instance(program, manager, &verify);
  return add_pipeline(program, manager, qopt_str(pipeline), false);
}

/// qopt's verifier follows each of its passes. MLIR's is slower, and can wait for the last.
typedef enum verification { AFTER_EACH_PASS, AT_THE_END } verification;

static qopt_status run_pipeline(qopt_program *program, const char *pipeline, verification when) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  QOPT_TRY(qopt_program_expect_graph(program));
  program->is_finished = false;
  arrfree(program->errors); // A host's context may have sent some that are not ours.
  MlirPassManager manager =
      mlirPassManagerCreateOnOperation(program->context->mlir, qopt_str("builtin.module"));
  mlirPassManagerEnableVerifier(manager, when == AFTER_EACH_PASS);
  if (program->timing)
    mlirPassManagerEnableTiming(manager);
  if (program->print_after_all) {
    MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
    mlirOpPrintingFlagsElideLargeResourceString(flags, 256);
    mlirPassManagerEnableIRPrinting(manager, false, true, false, false, false, flags, qopt_str(""));
    mlirOpPrintingFlagsDestroy(flags);
  }
  qopt_status status =
      add_pipeline(program, mlirPassManagerGetAsOpPassManager(manager), qopt_str(pipeline), false);
  if (!program->print_after_all)
    qopt_progress_begin(&program->progress, "running passes");
  MlirOperation module = mlirModuleGetOperation(program->module);
  // Unless one of qopt's passes says otherwise, what fails is MLIR's: a pass that the caller named,
  // or a check of what qopt has made.
  program->context->failure = when == AT_THE_END ? QOPT_INTERNAL_ERROR : QOPT_INVALID_ARGUMENT;
  if (status == QOPT_OK && (mlirLogicalResultIsFailure(mlirPassManagerRunOnOp(manager, module)) ||
                            (when == AT_THE_END && !mlirOperationVerify(module))))
    status = qopt_program_fail(program, program->context->failure);
  qopt_progress_end(&program->progress);
  mlirPassManagerDestroy(manager);
  return status;
}

qopt_status qopt_program_run_passes(qopt_program *program, const char *pipeline) {
  return run_pipeline(program, pipeline, AFTER_EACH_PASS);
}

/// An op that qopt-import left alone makes a later pass fail, often at another place.
static qopt_status blame_import(const qopt_program *program, qopt_status status) {
  const char *key;
  json_t *note;
  json_object_foreach(program->context->rewrites, key, note) {
    const char *name = "", *location = "", *reason = "";
    json_unpack(note, "{ss ss ss}", "name", &name, "location", &location, "reason", &reason);
    if (status != QOPT_OK && strcmp(name, "import") == 0)
      return qopt_fail(status, "%s: could not import %s\n%s", location, reason, qopt_last_error());
  }
  return status;
}

qopt_status qopt_program_finish(qopt_program *program) {
  const char *rest = program->lowered.is_lowered ? TO_LLVM : "qopt-lower";
  if (!program->is_finished)
    QOPT_TRY(blame_import(program, run_pipeline(program, rest, AT_THE_END)));
  program->is_finished = true;
  return QOPT_OK;
}
