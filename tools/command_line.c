#include "tools/command_line.h"

#include "tools/failure.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <qopt/compiler.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 32, HELP_COLUMN = 34 };

static values help, version;
static const tool_option standard_options[] = {
    {"help", "", &help, "Print this text"},
    {"version", "", &version, "Print qopt's version"},
    {0},
};

void exit_bad_usage(const char *format, ...) {
  const char *tool = program_invocation_short_name;
  fprintf(stderr, "%s: ", tool);
  va_list args;
  va_start(args, format);
  vfprintf(stderr, format, args);
  va_end(args);
  fprintf(stderr, "\nTry '%s --help'.\n", tool);
  exit(EXIT_BAD_USAGE);
}

void print_failure(void) {
  fflush(stdout);
  fprintf(stderr, "%s: %s\n", program_invocation_short_name, failure_message());
}

int exit_status(bool succeeded) {
  if (succeeded && (fflush(stdout) != 0 || ferror(stdout)))
    succeeded = fail("cannot write to standard output: %s", strerror(errno));
  if (succeeded)
    return EXIT_SUCCESS;
  print_failure();
  return EXIT_BAD_INPUT;
}

const char *last_value(const values *given, const char *fallback) {
  return given->count ? given->items[given->count - 1] : fallback;
}

int64_t parse_number(const char *name, const char *text, int64_t minimum, int64_t maximum) {
  char *end;
  errno = 0;
  int64_t number = strtoll(text, &end, 10);
  if (end == text || *end || errno || number < minimum || number > maximum)
    exit_bad_usage("--%s needs a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name,
                   minimum, maximum, text);
  return number;
}

static void add_value(values *given, const char *value) {
  const char **items = realloc(given->items, (given->count + 1) * sizeof *items);
  if (!items)
    exit(exit_status(fail("out of memory")));
  items[given->count++] = value;
  given->items = items;
}

static int list_options(const command *tool, const tool_option **all) {
  const tool_option *tables[] = {tool->options, tool->shared_options, standard_options};
  int count = 0;
  for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
    for (const tool_option *entry = tables[i]; entry->name; entry++)
      all[count++] = entry;
  return count;
}

static void print_help(const command *tool, const tool_option **all, int count) {
  printf("Usage: %s\n%s\n\nOptions:\n", tool->usage, tool->summary);
  for (int i = 0; i < count; i++) {
    int width = printf("  %s%s%s", all[i]->name[1] ? "--" : "-", all[i]->name, all[i]->syntax);
    printf("%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", all[i]->help);
  }
  if (tool->print_more_help)
    tool->print_more_help();
}

static int argument_kind(const tool_option *entry) {
  if (!entry->syntax[0])
    return no_argument;
  return entry->syntax[0] == '[' ? optional_argument : required_argument;
}

const char *parse_command_line(const command *tool, int argc, char **argv) {
  const tool_option *all[MAX_OPTIONS];
  int count = list_options(tool, all);
  struct option table[MAX_OPTIONS + 1] = {0};
  for (int i = 0; i < count; i++) // Distinct results make an ambiguous prefix an error.
    table[i] = (struct option){all[i]->name, argument_kind(all[i]), NULL, i};

  // As with LLVM's tools, one dash is as good as two.
  for (int found; (found = getopt_long_only(argc, argv, ":", table, NULL)) != -1;) {
    if (found >= 0 && found < count)
      add_value(all[found]->values, optarg ? optarg : "");
    else if (found == ':')
      exit_bad_usage("%s needs a value", argv[optind - 1]);
    else if (tool->unknown_options)
      add_value(tool->unknown_options, argv[optind - 1]);
    else
      exit_bad_usage("unknown option '%s'", argv[optind - 1]);
  }

  if (help.count)
    print_help(tool, all, count);
  else if (version.count)
    printf("%s %s\n", program_invocation_short_name, qopt_version());
  if (help.count || version.count)
    exit(exit_status(true));
  if (optind + 1 < argc)
    exit_bad_usage("takes one file, but got '%s' and '%s'", argv[optind], argv[optind + 1]);
  return optind < argc ? argv[optind] : NULL;
}
