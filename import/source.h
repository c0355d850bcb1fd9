// The files that a graph is read from. Each is read into memory and not mapped, because a mapping
// would follow whatever is later written to the file.
#pragma once

#include "dialect/context.h"

/// One file's bytes, which constants may point into.
typedef struct qopt_source {
  char *data; ///< Aligned as by qopt_allocate. NULL once it has been released.
  size_t size;
  char *path; ///< Absolute; NULL if the bytes came from the host's memory or a pipe.
} qopt_source;

/// Reads an open file to its end. The context owns `*result`. Returns an errno.
int qopt_source_read(qopt_context *context, int descriptor, const char *path,
                     const qopt_source **result);
/// A source that holds a copy of the host's bytes; NULL if there is no memory.
const qopt_source *qopt_source_copy(qopt_context *context, const void *data, size_t size);

/// The context's sources, as an stb_ds array that the caller frees.
qopt_source **qopt_list_sources(const qopt_context *context);
/// Frees the bytes early. No constant that points into them may be read afterwards.
void qopt_source_release(qopt_source *source);
