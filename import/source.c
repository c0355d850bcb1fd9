#include "import/source.h"

#include "runtime/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void qopt_source_release(qopt_source *source) {
  free(source->data);
  source->data = NULL;
  source->size = 0;
}

static void destroy_source(void *object) {
  qopt_source *source = object;
  qopt_source_release(source);
  free(source->path);
  free(source);
}

static qopt_source *create_source(qopt_context *context) {
  return qopt_context_own(context, calloc(1, sizeof(qopt_source)), destroy_source);
}

static bool move_to_room_of(qopt_source *source, size_t room) {
  char *data = qopt_allocate(room);
  if (!data)
    return false;
  if (source->size > 0)
    memcpy(data, source->data, source->size);
  free(source->data);
  source->data = data;
  return true;
}

int qopt_source_read(qopt_context *context, int descriptor, const char *path,
                     const qopt_source **result) {
  enum { SPARE_BYTES = 1 << 14 }; // A pipe has no size, and only a read of nothing shows the end.
  struct stat info;
  if (fstat(descriptor, &info) != 0)
    return errno;
  qopt_source *source = create_source(context);
  if (!source)
    return ENOMEM;
  *result = source;
  source->path = S_ISREG(info.st_mode) ? realpath(path, NULL) : NULL;
  for (size_t room = 0;;) {
    if (source->size == room) {
      room = room ? 2 * room : (size_t)info.st_size + SPARE_BYTES;
      if (!move_to_room_of(source, room))
        return ENOMEM;
    }
    ssize_t count = read(descriptor, source->data + source->size, room - source->size);
    if (count == 0 || (count < 0 && errno != EINTR))
      return count == 0 ? 0 : errno;
    source->size += count > 0 ? count : 0;
  }
}

const qopt_source *qopt_source_copy(qopt_context *context, const void *data, size_t size) {
  qopt_source *source = create_source(context);
  if (!source || !move_to_room_of(source, size))
    return NULL;
  if (size > 0)
    memcpy(source->data, data, size);
  source->size = size;
  return source;
}

qopt_source **qopt_list_sources(const qopt_context *context) {
  qopt_source **sources = NULL;
  for (ptrdiff_t i = 0; i < arrlen(context->owned); i++)
    if (context->owned[i].release == destroy_source)
      arrput(sources, context->owned[i].object);
  return sources;
}
