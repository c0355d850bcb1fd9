// qopt-fuzz: checks compiled code against the reference evaluator on random graphs.
//
// The runtime reads QOPT_MAX_ISA once, and a graph may crash, so seeds run in child processes.
#include "runtime/status.h"
#include "test/fuzz/emulator.h"
#include "test/fuzz/faults.h"
#include "test/fuzz/shrink.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SEEDS_PER_ISA = 16 };

static const char usage[] =
    "Usage: qopt-fuzz [OPTION]...\n\n"
    "  --seed N       The first graph's number (default 0)\n"
    "  --count N      Stop after N graphs (default 1000)\n"
    "  --seconds N    Start no batch of graphs after N seconds\n"
    "  --save FOLDER  Shrink each failure, and write it there as a lit test\n"
    "  --gpu NAME     Compile for a GPU, or with 'all' for each in turn, and run on the first\n"
    "  --arm BUILD    Compile for Arm, and run under QEMU with the AArch64 build in that folder\n"
    "  --inject KIND  Break the compiler's 'rounding' or a 'fold', and stop at the first "
    "mismatch\n";

typedef struct campaign {
  uint64_t next, end; ///< Seeds.
  const char *folder;
  const char *gpu;
  const char *arm_build;
  outcome last;
  int64_t totals[CRASHED + 1];
} campaign;

static qopt_isa emulated_level(uint64_t seed) {
  static const qopt_isa levels[] = {QOPT_ISA_NEON, QOPT_ISA_NEON_DOTPROD, QOPT_ISA_NEON_I8MM};
  return levels[seed / SEEDS_PER_ISA % QOPT_COUNT(levels)];
}

static void limit_isa(const campaign *c) {
  qopt_isa level = own_levels[c->next / SEEDS_PER_ISA % QOPT_COUNT(own_levels)];
  setenv("QOPT_MAX_ISA", qopt_isa_name(level), 1);
  emulate(c->arm_build, emulated_level(c->next));
}

static const char *gpu_for(const campaign *c) {
  static const char *const all[] = {"sm_80", "sm_89", "sm_90", "sm_100"};
  return c->gpu && strcmp(c->gpu, "all") == 0 ? all[c->next % QOPT_COUNT(all)] : c->gpu;
}

static graph next_graph(const campaign *c) {
  graph g = graph_generate(c->next, gpu_for(c));
  if (c->arm_build)
    g.cpu = emulated_level(c->next);
  return g;
}

/// Runs seeds until one fails, which stays `next`, or the instruction set changes.
static void run_batch(campaign *c) {
  do {
    graph g = next_graph(c);
    c->last = run_trial(&g);
    graph_free(&g);
    if (c->last.verdict != PASSED)
      return;
    c->totals[PASSED]++;
    c->next++;
  } while (c->next < c->end && c->next % SEEDS_PER_ISA != 0);
}

static void save_failure(campaign *c) {
  graph g = next_graph(c);
  shrink(&g, &c->last);
  qopt_label path = qopt_labelf("%s/seed-%" PRIu64 ".mlir", c->folder, c->next);
  FILE *file = fopen(path.text, "w");
  if (file) {
    fprintf(file, "// %s: %s\n", verdict_name(c->last.verdict), c->last.detail);
    graph_write_test(&g, file);
  }
  printf("  %s %s\n", file && fclose(file) == 0 ? "wrote" : "cannot write", path.text);
  graph_free(&g);
}

/// Returns the child's wait status.
static int in_child(void (*work)(campaign *c), campaign *c) {
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    limit_isa(c);
    work(c);
    fflush(NULL);
    _exit(EXIT_SUCCESS);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

static void run_campaign(campaign *c, time_t deadline) {
  while (c->next < c->end && time(NULL) < deadline && !(injected_fault && c->totals[MISMATCHED])) {
    int status = in_child(run_batch, c);
    if (status != 0)
      c->last = crash_outcome(status);
    if (c->last.verdict == PASSED)
      continue;
    c->totals[c->last.verdict]++;
    printf("seed %" PRIu64 " %s: %s\n", c->next, verdict_name(c->last.verdict), c->last.detail);
    if (c->folder)
      in_child(save_failure, c);
    c->next++;
  }
}

static _Noreturn void exit_bad_usage(void) {
  fputs(usage, stderr);
  exit(2);
}

static uint64_t parse_number(const char *text) {
  char *end;
  uint64_t number = strtoull(text, &end, 10);
  if (end == text || *end || number > INT64_MAX / 2)
    exit_bad_usage();
  return number;
}

int main(int argc, char **argv) {
  static const struct option options[] = {{"seed", required_argument, NULL, 's'},
                                          {"count", required_argument, NULL, 'c'},
                                          {"seconds", required_argument, NULL, 't'},
                                          {"save", required_argument, NULL, 'o'},
                                          {"inject", required_argument, NULL, 'i'},
                                          {"gpu", required_argument, NULL, 'g'},
                                          {"arm", required_argument, NULL, 'a'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
  campaign *c = shared_memory(sizeof *c);
  uint64_t count = 1000, seconds = INT32_MAX;
  for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
    if (option == 'h')
      return fputs(usage, stdout) < 0;
    if (option == 's' || option == 'c' || option == 't')
      *(option == 's' ? &c->next : option == 'c' ? &count : &seconds) = parse_number(optarg);
    else if (option == 'o')
      c->folder = optarg;
    else if (option == 'a')
      c->arm_build = optarg;
    else if (option == 'g')
      c->gpu = optarg;
    else if (option == 'i' && (!strcmp(optarg, "rounding") || !strcmp(optarg, "fold")))
      injected_fault = strcmp(optarg, "fold") == 0 ? UNSOUND_FOLD : WRONG_ROUNDING;
    else
      exit_bad_usage();
  }
  if (optind < argc || (c->gpu && c->arm_build))
    exit_bad_usage();

  uint64_t first = c->next;
  c->end = first + count;
  run_campaign(c, time(NULL) + (time_t)seconds);
  printf("%" PRIu64 " graphs from seed %" PRIu64, c->next - first, first);
  for (verdict v = PASSED; v <= CRASHED; v++)
    printf("%s %" PRId64 " %s", v == PASSED ? ":" : ",", c->totals[v], verdict_name(v));
  putchar('\n');
  return (uint64_t)c->totals[PASSED] == c->next - first ? EXIT_SUCCESS : EXIT_FAILURE;
}
