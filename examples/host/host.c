// A compiler of its own that hands qopt a graph. It builds
//
//   y = host.square(host.trace(dequantize(codes, scale)))
//
// in its own MLIR context, removes one of its two ops with a pass and the other with a pattern,
// and then compiles and runs the graph. Usage: host patterns.pdll
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <qopt/mlir.h>
#include <stdio.h>
#include <stdlib.h>

enum { LENGTH = 4 };

static void check(qopt_status status) {
  if (status != QOPT_OK) {
    fprintf(stderr, "host: %s\n", qopt_last_error());
    exit(EXIT_FAILURE);
  }
}

static MlirStringRef text(const char *string) {
  return mlirStringRefCreateFromCString(string);
}

// ---- The graph ----

static MlirOperationState begin(MlirContext context, const char *name) {
  return mlirOperationStateGet(text(name), mlirLocationUnknownGet(context));
}

static void add_attribute(MlirOperationState *op, const char *name, const char *value) {
  MlirContext context = mlirLocationGetContext(op->location);
  MlirNamedAttribute attribute = mlirNamedAttributeGet(mlirIdentifierGet(context, text(name)),
                                                       mlirAttributeParseGet(context, text(value)));
  mlirOperationStateAddAttributes(op, 1, &attribute);
}

static MlirValue append(MlirBlock block, MlirOperationState op, const MlirValue *operands,
                        int count, MlirType result) {
  mlirOperationStateAddOperands(&op, count, operands);
  mlirOperationStateAddResults(&op, 1, &result);
  MlirOperation created = mlirOperationCreate(&op);
  mlirBlockAppendOwnedOperation(block, created);
  return mlirOperationGetResult(created, 0);
}

static MlirModule build_graph(MlirContext context) {
  MlirLocation here = mlirLocationUnknownGet(context);
  MlirType floats = mlirTypeParseGet(context, text("tensor<4xf32>"));
  MlirBlock body = mlirBlockCreate(0, NULL, NULL);
  MlirValue arguments[2];
  arguments[0] = mlirBlockAddArgument(body, mlirTypeParseGet(context, text("tensor<4xi8>")), here);
  arguments[1] = mlirBlockAddArgument(body, mlirTypeParseGet(context, text("tensor<1xf32>")), here);

  MlirOperationState dequantize = begin(context, "qopt.dequantize");
  add_attribute(&dequantize, "quantizer", "{format = \"i8\", block = array<i64: 0>}");
  MlirValue y = append(body, dequantize, arguments, 2, floats);
  y = append(body, begin(context, "host.trace"), &y, 1, floats);
  y = append(body, begin(context, "host.square"), &y, 1, floats);
  MlirOperationState end = begin(context, "func.return");
  mlirOperationStateAddOperands(&end, 1, &y);
  mlirBlockAppendOwnedOperation(body, mlirOperationCreate(&end));

  MlirOperationState function = begin(context, "func.func");
  add_attribute(&function, "sym_name", "\"main\"");
  add_attribute(&function, "function_type", "(tensor<4xi8>, tensor<1xf32>) -> tensor<4xf32>");
  MlirRegion region = mlirRegionCreate();
  mlirRegionAppendOwnedBlock(region, body);
  mlirOperationStateAddOwnedRegions(&function, 1, &region);
  MlirModule module = mlirModuleCreateEmpty(here);
  mlirBlockAppendOwnedOperation(mlirModuleGetBody(module), mlirOperationCreate(&function));
  return module;
}

// ---- The host's pass ----

static MlirWalkResult strip_trace(MlirOperation op, void *count) {
  if (mlirStringRefEqual(mlirIdentifierStr(mlirOperationGetName(op)), text("host.trace"))) {
    mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(op, 0), mlirOperationGetOperand(op, 0));
    mlirOperationDestroy(op);
    ++*(int *)count;
  }
  return MlirWalkResultAdvance;
}

static bool strip_traces(void *count, MlirOperation module) {
  mlirOperationWalk(module, strip_trace, count, MlirWalkPostOrder);
  return true;
}

// ---- Using qopt ----

static DLTensor vector(void *data, qopt_format format, int64_t *length) {
  return (DLTensor){data, {kDLCPU, 0}, 1, qopt_format_to_dlpack(format), length, NULL, 0};
}

static void compile_and_run(qopt_program *program, MlirModule graph) {
  const qopt_module *code;
  const qopt_entry *entry;
  check(qopt_program_read_module(program, graph));
  check(qopt_program_jit(program, &code));
  check(qopt_module_entry(code, "main", &entry));

  int8_t codes[LENGTH] = {1, -2, 3, -128};
  float scale = 0.5F, y[LENGTH];
  int64_t length = LENGTH, one = 1;
  DLTensor inputs[] = {vector(codes, QOPT_I8, &length), vector(&scale, QOPT_F32, &one)};
  DLTensor output = vector(y, QOPT_F32, &length);
  check(qopt_entry_call(entry, inputs, 2, &output, 1));
  printf("y = %g %g %g %g\n", y[0], y[1], y[2], y[3]);
  qopt_module_unload(code);
}

static void print(MlirStringRef piece, void *stream) {
  fwrite(piece.data, 1, piece.length, stream);
}

/// A host with its own code generator takes only the rewrites, in its own pass manager.
static void optimize_and_print(qopt_program *program, MlirModule graph) {
  MlirPassManager manager =
      mlirPassManagerCreateOnOperation(mlirModuleGetContext(graph), text("builtin.module"));
  check(qopt_program_populate(program, mlirPassManagerGetAsOpPassManager(manager),
                              "qopt-optimize,qopt-expand"));
  if (mlirLogicalResultIsFailure(mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(graph))))
    exit(EXIT_FAILURE);
  mlirPassManagerDestroy(manager);
  mlirOperationPrint(mlirModuleGetOperation(graph), print, stdout);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: host PATTERNS\n", stderr);
    return EXIT_FAILURE;
  }
  MlirContext context = mlirContextCreate();
  mlirContextSetAllowUnregisteredDialects(context, true);
  qopt_program *program;
  check(qopt_program_create_in(context, &program));
  int traces = 0;
  check(qopt_program_add_pass(program, QOPT_AFTER_IMPORT, 0, "host.strip-traces", strip_traces,
                              &traces));
  check(qopt_program_add_patterns(program, QOPT_AFTER_IMPORT, 1, argv[1]));

  MlirModule graph = build_graph(context);
  compile_and_run(program, graph);
  printf("stripped %d trace\n", traces);
  optimize_and_print(program, graph);

  mlirModuleDestroy(graph);
  qopt_program_destroy(program);
  mlirContextDestroy(context);
  return EXIT_SUCCESS;
}
