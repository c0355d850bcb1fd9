#include "api/files.h"

#include "import/source.h"
#include "runtime/status.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static qopt_status io_error(const char *action, const char *path, int error) {
  return qopt_fail(QOPT_IO_ERROR, "%s: cannot %s: %s", path, action, strerror(error));
}

qopt_status qopt_file_read(qopt_context *context, const char *path, const void **data,
                           size_t *size) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    return io_error("open", path, errno);
  const qopt_source *source;
  int error = qopt_source_read(context, descriptor, path, &source);
  close(descriptor);
  if (error == ENOMEM)
    return qopt_fail(QOPT_OUT_OF_MEMORY, "%s: cannot read: out of memory", path);
  if (error)
    return io_error("read", path, error);
  *data = source->data;
  *size = source->size;
  return QOPT_OK;
}

qopt_status qopt_file_check_not_source(const qopt_context *context, const char *path) {
  struct stat target, read;
  if (stat(path, &target) != 0)
    return QOPT_OK;
  qopt_source **sources = qopt_list_sources(context);
  bool is_source = false;
  for (ptrdiff_t i = 0; i < arrlen(sources); i++)
    is_source |= sources[i]->path && stat(sources[i]->path, &read) == 0 &&
                 read.st_dev == target.st_dev && read.st_ino == target.st_ino;
  arrfree(sources);
  return is_source ? qopt_fail(QOPT_INVALID_ARGUMENT,
                               "%s: the output would replace a file that is being compiled", path)
                   : QOPT_OK;
}

qopt_status qopt_file_begin(qopt_pending_file *file, const char *path) {
  *file = (qopt_pending_file){.path = path};
  struct stat info;
  if (stat(path, &info) == 0 && !S_ISREG(info.st_mode)) {
    file->stream = fopen(path, "wbe");
    return file->stream ? QOPT_OK : io_error("write", path, errno);
  }
  if (!realpath(path, file->target))
    snprintf(file->target, PATH_MAX, "%s", path);

  static _Atomic unsigned counter;
  do {
    if (snprintf(file->temporary, PATH_MAX, "%s.%d-%u.tmp", file->target, getpid(), counter++) >=
        PATH_MAX)
      errno = ENAMETOOLONG;
    else
      file->stream = fopen(file->temporary, "wbxe");
  } while (!file->stream && errno == EEXIST);
  if (file->stream)
    return QOPT_OK;
  file->temporary[0] = '\0';
  return io_error("write", path, errno);
}

void qopt_file_write(void *pending, const char *data, size_t size) {
  qopt_pending_file *file = pending;
  if (!file->error && fwrite(data, 1, size, file->stream) != size)
    file->error = errno;
}

qopt_status qopt_file_close(qopt_pending_file *file, qopt_status status) {
  if (file->stream && fclose(file->stream) != 0 && !file->error)
    file->error = errno;
  file->stream = NULL;
  return status == QOPT_OK && file->error ? io_error("write", file->path, file->error) : status;
}

qopt_status qopt_file_commit(qopt_pending_file *file, qopt_status status) {
  status = qopt_file_close(file, status);
  if (!file->temporary[0])
    return status;
  if (status == QOPT_OK && rename(file->temporary, file->target) != 0)
    status = io_error("write", file->path, errno);
  if (status != QOPT_OK)
    unlink(file->temporary);
  return status;
}

int qopt_run(const char *const *arguments, const int streams[2], int *exit_status) {
  posix_spawn_file_actions_t actions;
  int error = posix_spawn_file_actions_init(&actions);
  if (error)
    return error;
  for (int i = 0; streams && i < 2 && !error; i++)
    error = posix_spawn_file_actions_adddup2(&actions, streams[i], STDOUT_FILENO + i);
  pid_t child;
  if (!error)
    error = posix_spawnp(&child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  while (!error && waitpid(child, exit_status, 0) < 0)
    error = errno == EINTR ? 0 : errno;
  return error;
}
