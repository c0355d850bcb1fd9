// A host's own context, passes and pass manager.
#include <mlir-c/Diagnostics.h>
#include <qopt/mlir.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const char graph_text[] = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {\n"
                                 "  %y = arith.addf %x, %x : tensor<4xf32>\n"
                                 "  return %y : tensor<4xf32>\n"
                                 "}";

static struct {
  MlirContext context;
  qopt_program *program;
  MlirModule graph;
  char log[16]; ///< A letter for each custom pass that has run.
  int diagnostics;
} host;

static MlirLogicalResult count_diagnostic(MlirDiagnostic diagnostic, void *user) {
  (void)diagnostic, (void)user;
  host.diagnostics++;
  return mlirLogicalResultSuccess();
}

static int set_up(void **state) {
  (void)state;
  memset(&host, 0, sizeof host);
  host.context = mlirContextCreate();
  mlirContextAttachDiagnosticHandler(host.context, count_diagnostic, NULL, NULL);
  assert_int_equal(qopt_program_create_in(host.context, &host.program), QOPT_OK);
  host.graph = mlirModuleCreateParse(host.context, mlirStringRefCreateFromCString(graph_text));
  return qopt_program_read_module(host.program, host.graph);
}

static int tear_down(void **state) {
  (void)state;
  mlirModuleDestroy(host.graph);
  qopt_program_destroy(host.program);
  mlirContextDestroy(host.context);
  return 0;
}

static bool log_letter(void *name, MlirOperation module) {
  (void)module;
  host.log[strlen(host.log)] = *(const char *)name;
  return true;
}

static qopt_status add_logger(qopt_pipeline_point point, int order, const char *name) {
  return qopt_program_add_pass(host.program, point, order, name, log_letter, (void *)name);
}

static void expect_failure(qopt_status status, const char *message) {
  assert_int_equal(status, QOPT_INVALID_ARGUMENT);
  assert_non_null(strstr(qopt_last_error(), message));
}

static void passes_run_by_point_then_order_then_name(void **state) {
  (void)state;
  assert_int_equal(add_logger(QOPT_AFTER_OPTIMIZE, -9, "a"), QOPT_OK);
  assert_int_equal(add_logger(QOPT_AFTER_IMPORT, 5, "c"), QOPT_OK);
  assert_int_equal(add_logger(QOPT_AFTER_IMPORT, 5, "b"), QOPT_OK);
  assert_int_equal(add_logger(QOPT_AFTER_IMPORT, 1, "d"), QOPT_OK);
  expect_failure(add_logger(QOPT_AFTER_OPTIMIZE, 0, "b"), "'b' has already been added");
  expect_failure(add_logger(QOPT_AFTER_OPTIMIZE, 0, ""), "needs a point of the pipeline, a name");
  assert_int_equal(qopt_program_run_passes(host.program, "qopt-optimize"), QOPT_OK);
  assert_string_equal(host.log, "dbca");
}

static bool give_up(void *user, MlirOperation module) {
  (void)user;
  mlirEmitError(mlirOperationGetLocation(module), "not today");
  return false;
}

static void a_failure_reaches_the_caller_and_the_context(void **state) {
  (void)state;
  assert_int_equal(qopt_program_add_pass(host.program, QOPT_AFTER_IMPORT, 0, "x", give_up, NULL),
                   QOPT_OK);
  expect_failure(qopt_program_run_passes(host.program, "qopt-optimize"), "custom pass 'x' failed");
  assert_non_null(strstr(qopt_last_error(), "not today"));
  assert_int_equal(host.diagnostics, 2);
}

static bool drop_the_return(void *user, MlirOperation module) {
  (void)user;
  MlirOperation function =
      mlirBlockGetFirstOperation(mlirModuleGetBody(mlirModuleFromOperation(module)));
  mlirOperationDestroy(
      mlirBlockGetTerminator(mlirRegionGetFirstBlock(mlirOperationGetRegion(function, 0))));
  return true;
}

static void invalid_ir_goes_no_further(void **state) {
  (void)state;
  assert_int_equal(
      qopt_program_add_pass(host.program, QOPT_AFTER_OPTIMIZE, 0, "x", drop_the_return, NULL),
      QOPT_OK);
  const qopt_module *code;
  expect_failure(qopt_program_jit(host.program, &code), "custom pass 'x' left invalid IR");
}

static bool run_in_own_manager(const char *pipeline) {
  MlirPassManager manager = mlirPassManagerCreateOnOperation(
      host.context, mlirStringRefCreateFromCString("builtin.module"));
  assert_int_equal(
      qopt_program_populate(host.program, mlirPassManagerGetAsOpPassManager(manager), pipeline),
      QOPT_OK);
  MlirLogicalResult result = mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(host.graph));
  mlirPassManagerDestroy(manager);
  return mlirLogicalResultIsSuccess(result);
}

static void a_host_manager_optimizes_but_cannot_lower(void **state) {
  (void)state;
  assert_int_equal(add_logger(QOPT_AFTER_OPTIMIZE, 0, "a"), QOPT_OK);
  assert_true(run_in_own_manager("qopt-optimize,canonicalize"));
  assert_string_equal(host.log, "a");
  assert_false(run_in_own_manager("qopt-lower"));
  assert_int_equal(host.diagnostics, 1);
}

static void programs_share_a_context_but_not_across_contexts(void **state) {
  (void)state;
  qopt_program *second, *elsewhere;
  assert_int_equal(qopt_program_create_in(host.context, &second), QOPT_OK);
  assert_int_equal(qopt_program_read_module(second, qopt_program_get_module(host.program)),
                   QOPT_OK);
  expect_failure(qopt_program_read_module(second, host.graph), "already read a graph");
  assert_int_equal(qopt_program_create(&elsewhere), QOPT_OK);
  expect_failure(qopt_program_read_module(elsewhere, host.graph), "the program's context");
  qopt_program_destroy(second);
  qopt_program_destroy(elsewhere);
}

#define HOST_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      HOST_TEST(passes_run_by_point_then_order_then_name),
      HOST_TEST(a_failure_reaches_the_caller_and_the_context),
      HOST_TEST(invalid_ir_goes_no_further),
      HOST_TEST(a_host_manager_optimizes_but_cannot_lower),
      HOST_TEST(programs_share_a_context_but_not_across_contexts),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
