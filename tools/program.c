#include "tools/program.h"

#include "tools/failure.h"

#include <stdlib.h>
#include <string.h>

static values cpu, gpu, disabled, followed, patterns, report;

const tool_option program_options[] = {
    {"cpu", "=NAME", &cpu, "Compile for a QOPT_MAX_ISA level, x86-64[-vN] or an Arm CPU"},
    {"gpu", "=NAME", &gpu, "Compile for an NVIDIA GPU: sm_80, sm_89, sm_90, sm_100 or native"},
    {"disable-rewrite", "=NAME[,NAME]", &disabled, "Turn rewrites off"},
    {"follow-autocast", "=RECIPE", &followed, "Also compile for callers in this recipe's regions"},
    {"patterns", "=FILE", &patterns, "Apply the rewrites in a PDLL or PDL file before qopt's own"},
    {"report", "[=FILE]", &report, "Print what was done and why, or write it as JSON or .html"},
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
  if (gpu.count)
    TRY(at_place("--gpu", check(qopt_program_set_option(program, "gpu", last_value(&gpu, "")))));
  for (int i = 0; i < disabled.count; i++)
    TRY(at_place("--disable-rewrite", disable_rewrites(program, disabled.items[i])));
  for (int i = 0; i < followed.count; i++)
    TRY(at_place("--follow-autocast",
                 check(qopt_program_set_option(program, "follow-autocast", followed.items[i]))));
  return true;
}

const char *compiler_option_given(void) {
  if (cpu.count)
    return "--cpu";
  if (gpu.count)
    return "--gpu";
  if (followed.count)
    return "--follow-autocast";
  if (patterns.count)
    return "--patterns";
  return disabled.count ? "--disable-rewrite" : NULL;
}

bool has_patterns(void) {
  return patterns.count > 0;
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
  for (int i = 0; i < patterns.count; i++)
    TRY(check(qopt_program_add_patterns(*program, QOPT_AFTER_IMPORT, i, patterns.items[i])));
  return apply_options(*program);
}

bool check_report_spares(const char *const *paths, int count) {
  for (int i = 0; i < count; i++)
    if (report.count && is_same_file(last_value(&report, ""), paths[i]))
      return fail("--report would replace %s", paths[i]);
  return true;
}

bool open_report(output_file *file) {
  const char *path = last_value(&report, "");
  TRY(check_report_spares(patterns.items, patterns.count));
  return !report.count || open_output(file, *path ? path : "-");
}

bool write_report(const output_file *file, const char *json) {
  if (!file->stream)
    return true;
  const char *path = last_value(&report, "");
  if (!*path)
    return check(qopt_report_format(json, write_to_stream, file->stream));
  if (has_extension(path, ".html"))
    return check(qopt_report_format_html(json, write_to_stream, file->stream));
  fputs(json, file->stream);
  return true;
}

bool write_program_report(const output_file *file, qopt_program *program) {
  if (!file->stream)
    return true;
  text_buffer json;
  bool succeeded = open_text(&json) && check(qopt_program_emit(program, QOPT_OUTPUT_REPORT_JSON,
                                                               write_to_stream, json.stream));
  succeeded = close_text(&json) && succeeded && write_report(file, json.text);
  free(json.text);
  return succeeded;
}
