// with_isa LEVEL COMMAND...: runs a test under that QOPT_MAX_ISA. On a CPU that lacks the level the
// test would run a lower one and pass, so this exits with the status that CTest lists as a skip.
#include "runtime/exec/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SKIPPED = 77 };

int main(int argc, char **argv) {
  qopt_isa level;
  if (argc < 3 || qopt_isa_from_name(argv[1], &level) != QOPT_OK) {
    fputs("usage: with_isa LEVEL COMMAND...\n", stderr);
    return 2;
  }
  if (!qopt_cpu_has(level)) {
    printf("this CPU lacks %s\n", argv[1]);
    return SKIPPED;
  }
  setenv("QOPT_MAX_ISA", argv[1], 1);
  execvp(argv[2], argv + 2);
  perror(argv[2]);
  return 1;
}
