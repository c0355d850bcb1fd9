// Reading files, writing them whole or not at all, and running other programs.
#pragma once

#include "dialect/context.h"

#include <limits.h>
#include <stdio.h>

/// Reads the whole file into memory that the context owns.
QOPT_MUST_USE qopt_status qopt_file_read(qopt_context *context, const char *path, const void **data,
                                         size_t *size);
/// Fails if `path` is, under any name, a file that has been read into the context.
QOPT_MUST_USE qopt_status qopt_file_check_not_source(const qopt_context *context, const char *path);

/// A file being written under a temporary name beside its own.
typedef struct qopt_pending_file {
  const char *path;
  char target[PATH_MAX];    ///< `path` with symbolic links followed.
  char temporary[PATH_MAX]; ///< Empty for a device or pipe, which is written directly.
  FILE *stream;
  int error; ///< The errno of the first failed write.
} qopt_pending_file;

QOPT_MUST_USE qopt_status qopt_file_begin(qopt_pending_file *file, const char *path);
/// A qopt_write_fn. A failure is reported by the next two.
void qopt_file_write(void *pending, const char *data, size_t size);
/// Ends writing, after which nothing is likely to fail. Passes a failed `status` through.
QOPT_MUST_USE qopt_status qopt_file_close(qopt_pending_file *file, qopt_status status);
/// Gives the file its name if `status` is QOPT_OK, and otherwise removes it.
QOPT_MUST_USE qopt_status qopt_file_commit(qopt_pending_file *file, qopt_status status);

/// Runs a program with its arguments as they are, with no shell. `streams` is NULL, or the files
/// for its standard output and standard error. Returns an errno.
int qopt_run(const char *const *arguments, const int streams[2], int *exit_status);
