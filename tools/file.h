// Reading files whole, and writing them whole or not at all. The path "-" is a standard stream.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/// Ignores case.
bool has_extension(const char *path, const char *extension);

/// Whether the two paths name one regular file, or would once it is written.
bool is_same_file(const char *a, const char *b);

/// The caller frees `*data`, in which a NUL follows the last byte.
bool read_file(const char *path, char **data, size_t *size);

/// A file that gets its name only once it is complete. A zeroed one is closed.
typedef struct output_file {
  FILE *stream;
  const char *path;
  char *temporary, *target; ///< NULL for a device or a pipe, which is written directly.
} output_file;

/// Whether or not this succeeds, `close_outputs` must follow.
bool open_output(output_file *file, const char *path);
/// Gives the files their names if the work `succeeded` and all were written; else removes them.
bool close_outputs(output_file *files, int count, bool succeeded);

/// A stream that gathers text in memory.
typedef struct text_buffer {
  FILE *stream;
  char *text; ///< Whole after `close_text`, which must follow `open_text`. The caller frees it.
  size_t size;
} text_buffer;

bool open_text(text_buffer *buffer);
bool close_text(text_buffer *buffer);

/// A qopt_write_fn for a FILE.
void write_to_stream(void *stream, const char *data, size_t size);
