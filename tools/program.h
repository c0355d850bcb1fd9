// The options that every tool has, and the programs and reports that they shape.
#pragma once

#include "tools/command_line.h"
#include "tools/file.h"

#include <qopt/compiler.h>

extern const tool_option program_options[];

/// Exits if the compiler refuses a value of `program_options`. Call it before opening any output.
void check_program_options(void);
/// The first option given that only makes sense while compiling, or NULL.
const char *compiler_option_given(void);
bool has_patterns(void);

/// A program that obeys `program_options` and prints its warnings. The caller destroys it, even
/// after a failure.
bool create_program(qopt_program **program);

/// Fails if --report names one of these files, which the tool reads or writes.
bool check_report_spares(const char *const *paths, int count);
/// Leaves `file` closed unless --report was given.
bool open_report(output_file *file);
/// These write nothing to a closed file.
bool write_program_report(const output_file *file, qopt_program *program);
bool write_report(const output_file *file, const char *json);

const char *severity_name(qopt_severity severity);
void print_diagnostic(const qopt_diagnostic *diagnostic);
