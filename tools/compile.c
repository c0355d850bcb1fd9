// qopt-compile: compiles a model ahead of time.
#include "tools/failure.h"
#include "tools/program.h"

#include <string.h>

static values output, emit;

static const tool_option options[] = {
    {"o", " FILE", &output, "Write to FILE; '-' is standard output"},
    {"emit", "=KIND", &emit,
     "shared (the default; with a C header), object, llvm, asm, ptx or mlir"},
    {0},
};

static const command tool = {
    .usage = "qopt-compile MODEL -o OUT [--emit=KIND] [--cpu=NAME|--gpu=NAME] [--report=FILE.json]",
    .summary = "Compiles a .mlir, .mlirbc, .pt2 or .onnx model.",
    .options = options,
    .shared_options = program_options,
};

static qopt_output_kind parse_kind(const char *name) {
  static const struct {
    const char *name;
    qopt_output_kind kind;
  } kinds[] = {{"shared", QOPT_OUTPUT_SHARED}, {"object", QOPT_OUTPUT_OBJECT},
               {"llvm", QOPT_OUTPUT_LLVM},     {"asm", QOPT_OUTPUT_ASSEMBLY},
               {"ptx", QOPT_OUTPUT_PTX},       {"mlir", QOPT_OUTPUT_MLIR}};
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
    if (strcmp(kinds[i].name, name) == 0)
      return kinds[i].kind;
  exit_bad_usage("--emit takes shared, object, llvm, asm, ptx or mlir, not '%s'", name);
}

int main(int argc, char **argv) {
  const char *model = parse_command_line(&tool, argc, argv);
  const char *path = last_value(&output, NULL);
  qopt_output_kind kind = parse_kind(last_value(&emit, "shared"));
  if (!model)
    exit_bad_usage("needs a model");
  if (!path)
    exit_bad_usage("needs -o OUT");
  bool is_standard_output = strcmp(path, "-") == 0;
  if (is_standard_output && kind == QOPT_OUTPUT_SHARED)
    exit_bad_usage("a shared library needs a file name, not '-o -'");
  check_program_options();

  qopt_program *program = NULL;
  output_file report = {0};
  bool succeeded =
      check_report_spares((const char *[]){model, path}, 2) && open_report(&report) &&
      create_program(&program) && check(qopt_program_read_file(program, model)) &&
      check(is_standard_output ? qopt_program_emit(program, kind, write_to_stream, stdout)
                               : qopt_program_save(program, kind, path)) &&
      write_program_report(&report, program);
  qopt_program_destroy(program);
  return exit_status(close_outputs(&report, 1, succeeded));
}
