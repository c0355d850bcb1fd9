#include "runtime/module/loader.h"

#include "runtime/arch/features.h"
#include "runtime/status.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

/// A library up to this size is loaded from a copy, so that writing into its file cannot harm the
/// module. A larger one is mapped: its weights are then read on demand, and processes share them.
enum { MAX_COPIED_BYTES = 64 << 20 };

/// The loader dies of SIGBUS on a truncated file, and says that another architecture's is missing.
static qopt_status check_header(const char *path, int file, off_t size) {
  ElfW(Ehdr) header;
  if (pread(file, &header, sizeof header, 0) != sizeof header ||
      memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return QOPT_OK; // The loader says what is wrong.
  if ((uint64_t)size < header.e_shoff + header.e_shnum * sizeof(ElfW(Shdr)))
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: the library is truncated", path);
  if (header.e_machine == QOPT_ON_X86(EM_AARCH64, EM_X86_64))
    return qopt_fail(QOPT_UNSUPPORTED, "%s: the library is for %s, and this CPU is %s", path,
                     qopt_architecture_name(QOPT_ON_X86(QOPT_CPU_AARCH64, QOPT_CPU_X86_64)),
                     qopt_architecture_name(QOPT_OWN_ARCHITECTURE));
  return QOPT_OK;
}

/// Given a name that it has seen, dlopen returns the earlier library without looking at the file.
/// So each call spells the absolute path anew, with a count in binary as a run of "/." and "/".
static void *open_by_new_name(const char *absolute) {
  static _Atomic uint64_t calls;
  enum { MAX_PREFIX = 64 * 3 };
  char name[MAX_PREFIX + PATH_MAX], *end = name;
  for (uint64_t bits = ++calls; bits; bits >>= 1)
    end = stpcpy(end, bits & 1 ? "/." : "//.");
  snprintf(end, PATH_MAX, "%s", absolute);
  return dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

/// NULL if it cannot be loaded that way, as on a system that runs no code from memory files.
static void *open_copy(int file, off_t size) {
  int copy = memfd_create("qopt library", MFD_CLOEXEC);
  if (copy < 0)
    return NULL;
  off_t copied = 0;
  while (copied < size && sendfile(copy, file, &copied, size - copied) > 0)
    continue;
  char path[sizeof "/proc/self/fd/2147483647"];
  snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
  void *library = copied == size ? open_by_new_name(path) : NULL;
  close(copy);
  return library;
}

static qopt_status open_in_place(const char *path, void **library) {
  char absolute[PATH_MAX];
  if (!realpath(path, absolute))
    return qopt_fail(QOPT_IO_ERROR, "%s: %s", path, strerror(errno));
  *library = open_by_new_name(absolute);
  if (*library)
    return QOPT_OK;
  const char *reason = dlerror(), *name = strstr(reason, absolute);
  return qopt_fail(QOPT_INVALID_ARGUMENT, "cannot load %s", name ? name : reason);
}

qopt_status qopt_open_library(const char *path, void **library) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return qopt_fail(QOPT_IO_ERROR, "%s: %s", path, strerror(errno));
  struct stat info;
  bool is_regular = fstat(file, &info) == 0 && S_ISREG(info.st_mode);
  qopt_status status = is_regular ? check_header(path, file, info.st_size) : QOPT_OK;
  *library = is_regular && status == QOPT_OK && info.st_size <= MAX_COPIED_BYTES
                 ? open_copy(file, info.st_size)
                 : NULL;
  close(file);
  QOPT_TRY(status);
  return *library ? QOPT_OK : open_in_place(path, library);
}
