#include "tools/file.h"

#include "tools/failure.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail_with_errno(const char *path) {
  return fail("%s: %s", path, strerror(errno));
}

bool has_extension(const char *path, const char *extension) {
  const char *dot = strrchr(path, '.');
  return dot && strcasecmp(dot, extension) == 0;
}

bool is_same_file(const char *a, const char *b) {
  struct stat first, second;
  if (strcmp(a, "-") == 0 || strcmp(b, "-") == 0)
    return false;
  if (stat(a, &first) != 0 || stat(b, &second) != 0)
    return strcmp(a, b) == 0;
  return S_ISREG(first.st_mode) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static bool read_stream(FILE *stream, char **data, size_t *size) {
  FILE *copy = open_memstream(data, size);
  TRY(copy);
  char block[1 << 16];
  bool succeeded = true;
  while (succeeded && !feof(stream)) {
    size_t length = fread(block, 1, sizeof block, stream);
    succeeded = !ferror(stream) && fwrite(block, 1, length, copy) == length;
  }
  return fclose(copy) == 0 && succeeded && *data;
}

bool read_file(const char *path, char **data, size_t *size) {
  *data = NULL;
  *size = 0;
  bool is_standard = strcmp(path, "-") == 0;
  FILE *stream = is_standard ? stdin : fopen(path, "rb");
  if (!stream)
    return fail_with_errno(path);
  bool succeeded = read_stream(stream, data, size) || fail_with_errno(path);
  if (!is_standard)
    fclose(stream);
  return succeeded;
}

static mode_t default_mode(void) {
  mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

static FILE *open_temporary(output_file *file, mode_t mode) {
  char *name = NULL;
  if (!file->target || asprintf(&name, "%s.XXXXXX", file->target) < 0)
    return NULL;
  int descriptor = mkstemp(name);
  if (descriptor < 0) {
    free(name);
    return NULL;
  }
  file->temporary = name;
  fchmod(descriptor, mode);
  return fdopen(descriptor, "wb");
}

bool open_output(output_file *file, const char *path) {
  *file = (output_file){.path = path};
  struct stat old;
  if (strcmp(path, "-") == 0) {
    file->stream = stdout;
  } else if (stat(path, &old) != 0) {
    file->target = strdup(path);
    file->stream = open_temporary(file, default_mode());
  } else if (S_ISREG(old.st_mode)) {
    file->target = realpath(path, NULL); // A symbolic link stays one.
    file->stream = open_temporary(file, old.st_mode & 0777);
  } else {
    file->stream = fopen(path, "wb");
  }
  return file->stream || fail_with_errno(path);
}

static bool flush_output(const output_file *file) {
  return (fflush(file->stream) == 0 && !ferror(file->stream) &&
          (!file->temporary || fsync(fileno(file->stream)) == 0)) ||
         fail_with_errno(file->path);
}

bool close_outputs(output_file *files, int count, bool succeeded) {
  for (int i = 0; i < count; i++) {
    if (!files[i].stream)
      continue;
    succeeded = succeeded && flush_output(&files[i]);
    if (files[i].stream != stdout)
      fclose(files[i].stream);
  }
  for (int i = 0; i < count; i++) {
    output_file *file = &files[i];
    if (file->temporary && succeeded && rename(file->temporary, file->target) != 0)
      succeeded = fail_with_errno(file->path);
    if (file->temporary && !succeeded)
      unlink(file->temporary);
    free(file->temporary);
    free(file->target);
    *file = (output_file){0};
  }
  return succeeded;
}

bool open_text(text_buffer *buffer) {
  *buffer = (text_buffer){0};
  buffer->stream = open_memstream(&buffer->text, &buffer->size);
  return buffer->stream || fail("out of memory");
}

bool close_text(text_buffer *buffer) {
  return (buffer->stream && fclose(buffer->stream) == 0) || fail("out of memory");
}

void write_to_stream(void *stream, const char *data, size_t size) {
  if (size > 0)
    fwrite(data, 1, size, stream);
}
