// qopt-run: calls a model or a compiled library on tensor files, and checks or times it.
#include "tools/failure.h"
#include "tools/program.h"
#include "tools/tensors/files.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { DEFAULT_SIZE = 8, MAX_THREADS = 4096, MIN_SAMPLES = 5, MAX_SAMPLES = 10000 };
static const double bench_seconds = 1;

static values input_files, output_files, entry_name, seed, sizes;
static values reference, compare, bench, threads, errors;

static const tool_option options[] = {
    {"input", " FILE", &input_files, ".npy files in argument order, or .safetensors by name"},
    {"output", " FILE", &output_files, "The same for the outputs; otherwise they are printed"},
    {"entry", " NAME", &entry_name, "Call this function instead of the first"},
    {"seed", " N", &seed, "Seed the random inputs that are used without --input"},
    {"size", " NAME=N", &sizes, "Set a dynamic size of the random inputs (default 8)"},
    {"reference", "", &reference, "Run the reference evaluator instead of compiled code"},
    {"check", "", &compare, "Run both, and compare them under the numerics contract"},
    {"errors", "", &errors, "Rank the quantized tensors by their noise on these inputs"},
    {"bench", "", &bench, "Time the call"},
    {"threads", " N", &threads, "Use N threads"},
    {0},
};

static const command tool = {
    .usage = "qopt-run MODEL|LIBRARY.so [--input FILE]... [--output FILE]... [OPTION]...",
    .summary = "Runs a .mlir, .mlirbc, .pt2 or .onnx model, or a library from qopt-compile.",
    .options = options,
    .shared_options = program_options,
};

typedef struct job {
  qopt_program *program; ///< NULL for a library.
  const qopt_module *module;
  const qopt_entry *entry;
  int num_inputs, num_outputs;
  tensor *tensors; ///< Inputs, then outputs.
  DLTensor *views;
  int64_t (*shapes)[QOPT_MAX_RANK];
  uint64_t seed;
  output_file report;
} job;

static bool is_library(const char *path) {
  if (has_extension(path, ".so"))
    return true;
  FILE *file = fopen(path, "rb");
  if (!file)
    return false;
  char magic[SELFMAG];
  bool is_elf = fread(magic, SELFMAG, 1, file) == 1 && memcmp(magic, ELFMAG, SELFMAG) == 0;
  fclose(file);
  return is_elf;
}

static bool find_entry(job *work) {
  return check(qopt_module_entry(work->module, last_value(&entry_name, NULL), &work->entry));
}

static bool make_module(job *work, bool is_reference) {
  qopt_module_unload(work->module);
  work->module = NULL;
  TRY(check(
      (is_reference ? qopt_program_reference : qopt_program_jit)(work->program, &work->module)));
  return find_entry(work);
}

static bool open_model(job *work, const char *path) {
  if (is_library(path))
    return check(qopt_module_load(path, &work->module)) && find_entry(work);
  TRY(create_program(&work->program) && check(qopt_program_read_file(work->program, path)));
  // Compiling changes the IR, so it waits until after the check.
  return make_module(work, reference.count || compare.count || errors.count);
}

static bool allocate_tables(job *work) {
  work->num_inputs = qopt_entry_num_inputs(work->entry);
  work->num_outputs = qopt_entry_num_outputs(work->entry);
  size_t count = (size_t)work->num_inputs + work->num_outputs + 1;
  work->tensors = calloc(count, sizeof *work->tensors);
  work->views = calloc(count, sizeof *work->views);
  work->shapes = calloc(count, sizeof *work->shapes);
  return (work->tensors && work->views && work->shapes) || fail("out of memory");
}

static int64_t parse_size(const char *assignment) {
  const char *equals = strrchr(assignment, '=');
  if (!equals)
    exit_bad_usage("--size takes NAME=N, not '%s'", assignment);
  return parse_number("size", equals + 1, 0, INT32_MAX);
}

static bool assign_size(const qopt_entry *entry, const char *assignment, int64_t *lengths) {
  int length = (int)(strrchr(assignment, '=') - assignment);
  const char *name;
  fail("--size: '%.*s' is not a dynamic size; the function has", length, assignment);
  for (int i = 0; i < QOPT_MAX_SIZES && (name = qopt_entry_size_name(entry, i)); i++) {
    if (strncmp(name, assignment, length) == 0 && !name[length]) {
      lengths[i] = parse_size(assignment);
      return true;
    }
    fail("%s%s '%s'", failure_message(), i ? "," : "", name);
  }
  return fail("%s%s", failure_message(), qopt_entry_size_name(entry, 0) ? "" : " none");
}

static bool choose_input_shapes(job *work) {
  int64_t lengths[QOPT_MAX_SIZES];
  for (int i = 0; i < QOPT_MAX_SIZES; i++)
    lengths[i] = DEFAULT_SIZE;
  for (int i = 0; i < sizes.count; i++)
    TRY(assign_size(work->entry, sizes.items[i], lengths));
  return check(qopt_entry_input_shapes(work->entry, lengths, work->shapes));
}

static bool create_from_spec(tensor *created, const qopt_tensor_spec *spec, const int64_t *shape) {
  created->name = spec->name;
  return at_place(spec->name, tensor_allocate(created, spec->format, spec->rank, shape));
}

static bool make_inputs(job *work) {
  if (!input_files.count)
    TRY(choose_input_shapes(work));
  for (int i = 0; i < work->num_inputs; i++) {
    const qopt_tensor_spec *spec = qopt_entry_input(work->entry, i);
    work->tensors[i] = (tensor){.name = spec->name, .format = spec->format};
    if (!input_files.count) {
      TRY(create_from_spec(&work->tensors[i], spec, work->shapes[i]));
      tensor_randomize(&work->tensors[i], &work->seed);
    }
  }
  if (input_files.count)
    TRY(read_tensor_files(input_files.items, input_files.count, work->tensors, work->num_inputs));
  for (int i = 0; i < work->num_inputs; i++)
    work->views[i] = tensor_view(&work->tensors[i]);
  return check(qopt_entry_output_shapes(work->entry, work->views, work->num_inputs, work->shapes));
}

static bool make_outputs(job *work) {
  for (int i = 0; i < work->num_outputs; i++) {
    tensor *output = &work->tensors[work->num_inputs + i];
    TRY(create_from_spec(output, qopt_entry_output(work->entry, i), work->shapes[i]));
    work->views[work->num_inputs + i] = tensor_view(output);
  }
  return true;
}

static bool call(const job *work) {
  return check(qopt_entry_call(work->entry, work->views, work->num_inputs,
                               work->views + work->num_inputs, work->num_outputs));
}

/// The results are the outputs, then the inputs that the call updated.
static bool deliver_results(const job *work) {
  tensor *results = calloc((size_t)work->num_inputs + work->num_outputs + 1, sizeof *results);
  if (!results)
    return fail("out of memory");
  int count = 0;
  for (; count < work->num_outputs; count++)
    results[count] = work->tensors[work->num_inputs + count];
  for (int i = 0; i < work->num_inputs; i++) {
    const qopt_tensor_spec *spec = qopt_entry_input(work->entry, i);
    if (spec->is_updated) {
      results[count] = work->tensors[i];
      results[count++].name = spec->name;
    }
  }
  for (int i = 0;
       i < count && !output_files.count && !bench.count && !compare.count && !errors.count; i++)
    tensor_print(&results[i], stdout);
  bool succeeded = !output_files.count ||
                   write_tensor_files(output_files.items, output_files.count, results, count);
  free(results);
  return succeeded;
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int compare_doubles(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static bool time_calls(const job *work) {
  static double samples[MAX_SAMPLES];
  int count = 0;
  for (double total = 0; count < MIN_SAMPLES || (count < MAX_SAMPLES && total < bench_seconds);) {
    double start = seconds_now();
    TRY(call(work));
    total += samples[count++] = seconds_now() - start;
  }
  qsort(samples, count, sizeof *samples, compare_doubles);
  printf("median %.2f us, fastest %.2f us, %d calls, %d thread%s\n", 1e6 * samples[count / 2],
         1e6 * samples[0], count, qopt_get_threads(), qopt_get_threads() == 1 ? "" : "s");
  return true;
}

static bool report_errors(const job *work) {
  text_buffer json;
  bool succeeded =
      open_text(&json) &&
      check(qopt_program_measure_error(work->program, last_value(&entry_name, NULL), work->views,
                                       work->num_inputs, NULL, 0, write_to_stream, json.stream));
  succeeded = close_text(&json) && succeeded &&
              check(qopt_report_format(json.text, write_to_stream, stdout)) &&
              write_report(&work->report, json.text);
  free(json.text);
  return succeeded;
}

static bool run(job *work, const char *path) {
  TRY(check_report_spares(&path, 1) && check_report_spares(input_files.items, input_files.count) &&
      check_report_spares(output_files.items, output_files.count));
  TRY(open_report(&work->report) && open_model(work, path));
  TRY(allocate_tables(work) && make_inputs(work));
  if (compare.count)
    TRY(check(qopt_program_check(work->program, last_value(&entry_name, NULL), work->views,
                                 work->num_inputs, write_to_stream, stdout)));
  if (errors.count)
    TRY(report_errors(work));
  bool owes_report = !errors.count && work->report.stream;
  if (compare.count || errors.count) {
    if (!output_files.count && !bench.count && !owes_report)
      return true;
    TRY(make_module(work, reference.count));
  }
  TRY(make_outputs(work) && call(work)); // The report has what the call met.
  TRY(!owes_report || write_report(&work->report, qopt_module_report(work->module)));
  TRY(deliver_results(work));
  return !bench.count || time_calls(work);
}

static void release(job *work) {
  for (int i = 0; work->tensors && i < work->num_inputs + work->num_outputs; i++)
    free(work->tensors[i].data);
  free(work->tensors);
  free(work->views);
  free(work->shapes);
  qopt_module_unload(work->module);
  qopt_program_destroy(work->program);
}

static void check_usage(const char *path) {
  if (!path)
    exit_bad_usage("needs a model or a library");
  if (reference.count && compare.count)
    exit_bad_usage("--check already runs the reference evaluator; drop --reference");
  const char *needs_model = compare.count ? "--check" : compiler_option_given();
  needs_model = errors.count ? "--errors" : needs_model;
  needs_model = reference.count ? "--reference" : needs_model;
  if (needs_model && is_library(path))
    exit_bad_usage("%s needs a model, but %s is already compiled", needs_model, path);
  if (input_files.count && (sizes.count || seed.count))
    exit_bad_usage("--size and --seed shape random inputs, so they cannot go with --input");
  for (int i = 0; i < sizes.count; i++)
    parse_size(sizes.items[i]);
  if (!check_tensor_paths(input_files.items, input_files.count) ||
      !check_tensor_paths(output_files.items, output_files.count))
    exit_bad_usage("%s", failure_message());
  check_program_options();
}

int main(int argc, char **argv) {
  const char *path = parse_command_line(&tool, argc, argv);
  check_usage(path);
  if (threads.count)
    qopt_set_threads((int)parse_number("threads", last_value(&threads, ""), 1, MAX_THREADS));

  job work = {.seed = parse_number("seed", last_value(&seed, "0"), 0, INT64_MAX)};
  bool succeeded = close_outputs(&work.report, 1, run(&work, path));
  release(&work);
  return exit_status(succeeded);
}
