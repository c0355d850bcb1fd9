#include "tools/program.h"

#include "tools/failure.h"

#include <stdlib.h>
#include <string.h>

static values cpu, disabled, report;

const tool_option program_options[] = {
    {"cpu", "=NAME", &cpu, "Compile for a QOPT_MAX_ISA level or x86-64[-vN], not this CPU"},
    {"disable-rewrite", "=NAME[,NAME]", &disabled, "Turn rewrites off"},
    {"report", "[=FILE.json]", &report, "Print what was done and why, or write it as JSON"},
    {0},
};

const char *severity_name(qopt_severity severity) {
  static const char *const names[] = {
      [QOPT_SEVERITY_ERROR] = "error",
      [QOPT_SEVERITY_WARNING] = "warning",
      [QOPT_SEVERITY_NOTE] = "note",
      [QOPT_SEVERITY_REMARK] = "remark",
  };
  return names[severity];
}

void print_diagnostic(const qopt_diagnostic *diagnostic) {
  fflush(stdout);
  fprintf(stderr, "%s%s%s: %s\n", diagnostic->location, *diagnostic->location ? ": " : "",
          severity_name(diagnostic->severity), diagnostic->message);
}

/// Errors, and the notes on them, arrive with the failure that they cause.
static void print_warning(void *user, const qopt_diagnostic *diagnostic) {
  (void)user;
  if (diagnostic->severity == QOPT_SEVERITY_WARNING || diagnostic->severity == QOPT_SEVERITY_REMARK)
    print_diagnostic(diagnostic);
}

static bool disable_rewrites(qopt_program *program, const char *list) {
  char *names = strdup(list), *rest = names;
  bool succeeded = names || fail("out of memory");
  while (succeeded && rest)
    succeeded = check(qopt_program_set_option(program, "disable", strsep(&rest, ",")));
  free(names);
  return succeeded;
}

static bool apply_options(qopt_program *program) {
  if (cpu.count)
    TRY(at_place("--cpu", check(qopt_program_set_option(program, "cpu", last_value(&cpu, "")))));
  for (int i = 0; i < disabled.count; i++)
    TRY(at_place("--disable-rewrite", disable_rewrites(program, disabled.items[i])));
  return true;
}

const char *compiler_option_given(void) {
  if (cpu.count)
    return "--cpu";
  return disabled.count ? "--disable-rewrite" : NULL;
}

void check_program_options(void) {
  const char *isa;
  if (!check(qopt_isa_in_use(&isa)))
    exit_bad_usage("%s", failure_message());
  qopt_program *program = NULL;
  if (!compiler_option_given() || qopt_program_create(&program) != QOPT_OK)
    return;
  bool are_valid = apply_options(program);
  qopt_program_destroy(program);
  if (!are_valid)
    exit_bad_usage("%s", failure_message());
}

bool create_program(qopt_program **program) {
  *program = NULL;
  TRY(check(qopt_program_create(program)));
  qopt_program_on_diagnostic(*program, print_warning, NULL);
  return apply_options(*program);
}

static bool is_report_json(void) {
  return *last_value(&report, "") != '\0';
}

bool open_report(output_file *file) {
  return !report.count || open_output(file, is_report_json() ? last_value(&report, "") : "-");
}

bool write_program_report(const output_file *file, qopt_program *program) {
  qopt_output_kind kind = is_report_json() ? QOPT_OUTPUT_REPORT_JSON : QOPT_OUTPUT_REPORT_TEXT;
  return !file->stream || check(qopt_program_emit(program, kind, write_to_stream, file->stream));
}

bool write_module_report(const output_file *file, const qopt_module *module) {
  if (!file->stream)
    return true;
  if (!is_report_json())
    return check(qopt_report_format(qopt_module_report(module), write_to_stream, file->stream));
  fputs(qopt_module_report(module), file->stream);
  return true;
}
