// qopt-opt: reads MLIR, runs passes on it and prints it, with the conventions of mlir-opt.
#include "tools/expectations.h"
#include "tools/failure.h"
#include "tools/program.h"

#include <stdlib.h>
#include <string.h>

static values passes, pass_pipeline, output, split, verify, bytecode;
static values unregistered, print_after_all, timing, debuginfo, generic;

static const tool_option options[] = {
    {"o", " FILE", &output, "Write to FILE instead of standard output"},
    {"pass-pipeline", "=PIPELINE", &pass_pipeline, "Run a textual pipeline instead of pass flags"},
    {"split-input-file", "", &split, "Treat the parts between '// -----' lines separately"},
    {"verify-diagnostics", "", &verify, "Compare diagnostics with the expected-* comments"},
    {"emit-bytecode", "", &bytecode, "Write bytecode instead of text"},
    {"allow-unregistered-dialect", "", &unregistered, "Accept operations of unknown dialects"},
    {"mlir-print-ir-after-all", "", &print_after_all, "Print the IR after each pass"},
    {"mlir-timing", "", &timing, "Print the time that each pass took"},
    {"mlir-print-debuginfo", "", &debuginfo, "Print locations"},
    {"mlir-print-op-generic", "", &generic, "Print every operation in the generic form"},
    {0},
};

static void print_passes(void) {
  puts("\nPasses, run in the order given. MLIR's own work too, as --NAME[=OPTIONS].");
  const char *name, *summary;
  for (int i = 0; (name = qopt_pass_name(i, &summary)); i++)
    printf("  --%-30s %s\n", name, summary);
}

static const command tool = {
    .usage = "qopt-opt [--PASS...] [--pass-pipeline=PIPELINE] [FILE|-] [-o OUT]",
    .summary = "Reads MLIR, runs passes on it and prints it.",
    .options = options,
    .shared_options = program_options,
    .unknown_options = &passes,
    .print_more_help = print_passes,
};

static const char marker[] = "// -----";

enum { IR, REPORT, NUM_OUTPUTS };

typedef struct job {
  const char *name;
  char *pipeline;
  output_file outputs[NUM_OUTPUTS];
  expectations expected;
  bool saw_error; ///< In the current part.
  bool is_pipeline_invalid;
} job;

/// Turns `--a --b=x` into "a,b{x}".
static bool build_pipeline(char **pipeline) {
  size_t size;
  FILE *text = open_memstream(pipeline, &size);
  if (!text)
    return fail("out of memory");
  fputs(last_value(&pass_pipeline, has_patterns() && !passes.count ? "qopt-after-import" : ""),
        text);
  for (int i = 0; i < passes.count; i++) {
    const char *name = passes.items[i] + strspn(passes.items[i], "-");
    const char *equals = strchrnul(name, '=');
    fprintf(text, "%s%.*s", i ? "," : "", (int)(equals - name), name);
    if (*equals)
      fprintf(text, "{%s}", equals + 1);
  }
  return fclose(text) == 0 || fail("out of memory");
}

static void on_diagnostic(void *user, const qopt_diagnostic *diagnostic) {
  job *work = user;
  work->saw_error |= diagnostic->severity == QOPT_SEVERITY_ERROR;
  if (verify.count)
    match_expectation(&work->expected, diagnostic);
  else
    print_diagnostic(diagnostic);
}

static bool set_flag(qopt_program *program, const char *name, const values *given) {
  return !given->count || check(qopt_program_set_option(program, name, "true"));
}

static bool transform(job *work, qopt_program *program, const char *text, size_t size) {
  qopt_program_on_diagnostic(program, on_diagnostic, work);
  TRY(set_flag(program, "allow-unregistered-dialect", &unregistered) &&
      set_flag(program, "print-ir-after-all", &print_after_all) &&
      set_flag(program, "timing", &timing) && set_flag(program, "print-debuginfo", &debuginfo) &&
      set_flag(program, "print-op-generic", &generic));
  TRY(check(qopt_program_read(program, QOPT_INPUT_MLIR, work->name, text, size)));
  if (*work->pipeline) {
    qopt_status status = qopt_program_run_passes(program, work->pipeline);
    // A pass that fails says where; a pipeline that cannot be built has no place in the IR.
    work->is_pipeline_invalid = status == QOPT_INVALID_ARGUMENT && !work->saw_error;
    TRY(check(status));
  }
  TRY(check(qopt_program_emit(program, bytecode.count ? QOPT_OUTPUT_BYTECODE : QOPT_OUTPUT_MLIR,
                              write_to_stream, work->outputs[IR].stream)));
  return write_program_report(&work->outputs[REPORT], program);
}

/// Prints whatever goes wrong. A NUL follows `text`.
static bool process_part(job *work, const char *text, size_t size) {
  work->saw_error = false;
  qopt_program *program = NULL;
  bool succeeded = (!verify.count || read_expectations(&work->expected, work->name, text)) &&
                   create_program(&program) && transform(work, program, text, size);
  qopt_program_destroy(program);
  if (!succeeded && !work->saw_error && !work->is_pipeline_invalid)
    print_failure();
  if (!verify.count)
    return succeeded;
  if (!succeeded && !work->saw_error)
    work->expected.count = 0; // The diagnostics never had a chance to come.
  return finish_expectations(&work->expected) && (succeeded || work->saw_error);
}

/// The start of the first line from `line` on that holds only the marker, or `end`.
static char *find_marker(char *line, char *end) {
  while (line < end) {
    if (strncmp(line, marker, strlen(marker)) == 0) {
      const char *rest = line + strlen(marker);
      if (strchr("\n", rest[strspn(rest, " \t\r")]))
        return line;
    }
    char *newline = memchr(line, '\n', end - line);
    line = newline ? newline + 1 : end;
  }
  return end;
}

/// Overwrites the parts that are done with empty lines, so that locations are the whole file's.
static bool process_parts(job *work, char *text, size_t size) {
  char *end = text + size;
  bool succeeded = true;
  for (char *part = text; !work->is_pipeline_invalid;) {
    char *stop = find_marker(part, end);
    *stop = '\0';
    succeeded &= process_part(work, part, stop - part);
    if (stop == end)
      break;
    fprintf(work->outputs[IR].stream, "%s\n", marker);
    size_t lines = 0;
    for (; part < stop; part++)
      lines += *part == '\n';
    part = stop + strlen(marker) - lines;
    memset(part, '\n', lines);
  }
  return succeeded;
}

int main(int argc, char **argv) {
  const char *path = parse_command_line(&tool, argc, argv);
  path = path ? path : "-";
  if (passes.count && pass_pipeline.count)
    exit_bad_usage("--pass-pipeline cannot be mixed with the pass flag %s", passes.items[0]);
  if (split.count && bytecode.count)
    exit_bad_usage("--emit-bytecode writes one module, so it cannot follow --split-input-file");
  check_program_options();

  job work = {.name = strcmp(path, "-") == 0 ? "<stdin>" : path};
  char *text = NULL;
  size_t size = 0;
  bool is_ready = check_report_spares((const char *[]){path, last_value(&output, "-")}, 2) &&
                  build_pipeline(&work.pipeline) && read_file(path, &text, &size) &&
                  open_output(&work.outputs[IR], last_value(&output, "-")) &&
                  open_report(&work.outputs[REPORT]);
  bool is_processed = is_ready && (split.count ? process_parts(&work, text, size)
                                               : process_part(&work, text, size));
  bool succeeded = close_outputs(work.outputs, NUM_OUTPUTS, is_processed);
  free(text);
  free(work.pipeline);
  if (work.is_pipeline_invalid)
    exit_bad_usage("%s", failure_message());
  return is_ready && !is_processed ? EXIT_BAD_INPUT : exit_status(succeeded);
}
