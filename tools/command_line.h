// A tool's command line, declared once for both the parser and --help.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { EXIT_BAD_INPUT = 1, EXIT_BAD_USAGE = 2 };

/// What an option was given, in order. A flag without a value adds "".
typedef struct values {
  const char **items;
  int count;
} values;

typedef struct tool_option {
  const char *name;
  const char *syntax; ///< "" for a flag, "=NAME" or " NAME" for a value, "[=NAME]" if optional.
  values *values;
  const char *help;
} tool_option;

typedef struct command {
  const char *usage, *summary;
  const tool_option *options, *shared_options; ///< Each ends with a zeroed entry.
  values *unknown_options;                     ///< NULL if they are bad usage.
  void (*print_more_help)(void);               ///< May be NULL.
} command;

/// Returns the one operand, or NULL. Exits on --help, --version and bad usage.
const char *parse_command_line(const command *tool, int argc, char **argv);

/// The value that counts when an option is repeated.
const char *last_value(const values *given, const char *fallback);
/// `text` as a number in [minimum, maximum]; anything else is bad usage of the option `name`.
int64_t parse_number(const char *name, const char *text, int64_t minimum, int64_t maximum);

/// For use before any output is open, or after all are closed.
__attribute__((format(printf, 1, 2), noreturn)) void exit_bad_usage(const char *format, ...);
/// Prints the latest failure.
void print_failure(void);
/// Prints the failure, if there was one, and returns main's result.
int exit_status(bool succeeded);
