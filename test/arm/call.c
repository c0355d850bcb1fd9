// call LIBRARY FILE...: calls a library's first entry, and prints the level of the runtime's
// kernels. Each file is the buffer of one input or output, and has its size already.
#include <fcntl.h>
#include <qopt/runtime.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_FILES = 64 };

int main(int argc, char **argv) {
  void *buffers[MAX_FILES];
  for (int i = 2; i < argc; i++) {
    int file = open(argv[i], O_RDWR);
    if (file < 0 || i - 2 == MAX_FILES)
      return 2;
    buffers[i - 2] =
        mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
  }
  const qopt_module *module;
  const qopt_entry *entry;
  const char *level;
  if (qopt_module_load(argv[1], &module) || qopt_module_entry(module, NULL, &entry) ||
      qopt_entry_call_unchecked(entry, buffers, NULL) || qopt_isa_in_use(&level)) {
    fputs(qopt_last_error(), stderr);
    return 1;
  }
  fputs(level, stdout);
  return 0;
}
