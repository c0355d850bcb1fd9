// Tensors whose data is in another file. A model may name only files in or below its own folder.
// Links may lead there, or to the folder of the file that the model itself is a link to, which is
// how the cache of Hugging Face's hub is laid out.
#include "import/onnx/node.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char *copy_of(onnx_node *n, const char *text) {
  return memcpy(onnx_scratch(n, strlen(text) + 1, 1), text, strlen(text));
}

/// The path's components, with `.` and `..` resolved by their spelling. The list ends with NULL.
static const char **split_path(onnx_node *n, const char *location) {
  const char **parts = onnx_scratch(n, strlen(location) + 1, sizeof *parts);
  int count = 0;
  for (char *rest = copy_of(n, location); rest && count >= 0;) {
    const char *part = strsep(&rest, "/");
    if (strcmp(part, "..") == 0)
      count--;
    else if (*part && strcmp(part, ".") != 0)
      parts[count++] = part;
  }
  if (count <= 0 || *location == '/')
    onnx_reject(n, "external data '%s' must be a file within the model's folder", location);
  parts[count] = NULL;
  return parts;
}

/// Opens one component at a time and follows no link, so nothing can be swapped in between.
static int open_beneath(const char *folder, const char *const *parts) {
  int file = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
  for (; file >= 0 && *parts; parts++) {
    int next = openat(file, *parts, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), error = errno;
    close(file);
    file = next;
    errno = error;
  }
  return file;
}

/// Returns what is wrong, or NULL.
static const char *read_file(onnx_node *n, int file, const char *path, const qopt_source **source) {
  struct stat status;
  if (fstat(file, &status) != 0)
    return strerror(errno);
  if (!S_ISREG(status.st_mode))
    return "it is not a regular file";
  if (status.st_nlink > 1)
    return "it has other hard links, which may be outside the model's folder";
  int error = qopt_source_read(n->b->context, file, path, source);
  return error ? strerror(error) : NULL;
}

/// What follows `folder` in `path`, or NULL if the path is not inside it. Both are resolved.
static const char *path_within(const char *folder, const char *path) {
  size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
  return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

/// Follows the links in `path`. Fails with ELOOP if they lead where the model may not read.
static int open_linked(onnx_node *n, const char *folder, const char *path) {
  char *target = onnx_scratch(n, PATH_MAX, 1), *root = onnx_scratch(n, PATH_MAX, 1);
  if (!realpath(path, target) || !realpath(folder, root))
    return -1;
  const char *rest = path_within(root, target);
  if (!rest && realpath(n->model->name, root)) {
    rest = path_within(root = dirname(root), target);
    rest = rest && strchr(rest, '/') ? NULL : rest;
  }
  errno = ELOOP;
  return rest ? open_beneath(root, split_path(n, rest)) : -1;
}

static const qopt_source *find_file(onnx_node *n, const char *location) {
  const qopt_source *source = shget(n->model->files, location);
  if (source)
    return source;
  if (!n->model->options.is_file)
    onnx_reject(n, "external data '%s' needs a model that is read from a file", location);
  const char **parts = split_path(n, location);
  const char *folder = dirname(copy_of(n, n->model->name));
  char *path = onnx_scratch(n, strlen(folder) + strlen(location) + 2, 1);
  sprintf(path, "%s/%s", folder, location);
  int file = open_beneath(folder, parts);
  if (file < 0 && (errno == ELOOP || errno == ENOTDIR))
    file = open_linked(n, folder, path);
  const char *problem = file >= 0        ? read_file(n, file, path, &source)
                        : errno == ELOOP ? "a symbolic link leaves the model's folder"
                                         : strerror(errno);
  if (file >= 0)
    close(file);
  if (problem)
    onnx_reject(n, "cannot read external data '%s': %s", location, problem);
  shput(n->model->files, location, source);
  return source;
}

static const char *field(const Onnx__TensorProto *tensor, const char *key) {
  for (size_t i = 0; i < tensor->n_external_data; i++)
    if (tensor->external_data[i]->key && strcmp(tensor->external_data[i]->key, key) == 0)
      return tensor->external_data[i]->value;
  return NULL;
}

static size_t number_field(onnx_node *n, const Onnx__TensorProto *tensor, const char *key,
                           size_t fallback) {
  const char *text = field(tensor, key);
  if (!text)
    return fallback;
  char *end;
  size_t number = strtoull(text, &end, 10);
  if (!isdigit((unsigned char)*text) || *end)
    onnx_reject(n, "external data has the %s '%s', which is not a number of bytes", key, text);
  return number;
}

const void *onnx_external_data(onnx_node *n, const Onnx__TensorProto *tensor, size_t bytes) {
  const char *location = field(tensor, "location");
  if (!location)
    onnx_reject(n, "a tensor with external data has no location");
  const qopt_source *file = find_file(n, location);
  size_t offset = number_field(n, tensor, "offset", 0);
  size_t left = offset < file->size ? file->size - offset : 0;
  size_t length = number_field(n, tensor, "length", bytes);
  if (length > left || length != bytes)
    onnx_reject(n, "a tensor of %zu bytes cannot be the %zu from offset %zu of '%s', which has %zu",
                bytes, length, offset, location, file->size);
  return file->data + offset;
}
