#include "api/library.h"

#include "api/borrowed.h"
#include "api/files.h"
#include "lowering/object/elf.h"
#include "runtime/arch/float_mode.h"
#include "runtime/memory.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <llvm-c/Core.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *file_name(const char *path) {
  return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

qopt_label qopt_library_prefix(const char *path) {
  const char *name = file_name(path);
  name += strncmp(name, "lib", 3) == 0 && isalpha((unsigned char)name[3]) ? 3 : 0;
  int length = (int)strcspn(name, ".");
  qopt_label prefix = qopt_labelf("%s%.*s", isalpha((unsigned char)*name) ? "" : "model",
                                  length < 100 ? length : 100, name);
  for (char *c = prefix.text; *c; c++)
    *c = isascii(*c) && isalnum((unsigned char)*c) ? *c : '_';
  // qopt_module is taken.
  return strcmp(prefix.text, "qopt") == 0 ? qopt_labelf("qopt_model") : prefix;
}

qopt_status qopt_program_generate(qopt_program *program, const char *prefix, qopt_code_kind kind,
                                  LLVMMemoryBufferRef *code) {
  QOPT_USE_DEFAULT_FLOAT_MODE();
  QOPT_TRY(qopt_program_finish(program));
  QOPT_TRY(qopt_make_weights(program));
  char *report = prefix ? qopt_program_report(program) : NULL;
  qopt_label getter = qopt_labelf("%s_module", prefix ? prefix : "");
  qopt_library_parts parts = {getter.text, report ? report : "{}"};
  qopt_progress_begin(&program->progress, "generating machine code");
  qopt_status status = qopt_generate_code(mlirModuleGetOperation(program->module),
                                          &program->lowered, prefix ? &parts : NULL, kind, code);
  qopt_progress_end(&program->progress);
  free(report);
  return status == QOPT_OK ? QOPT_OK : qopt_program_fail(program, status);
}

// ---- The header ----

#define HEADER_MARK "// Written by qopt "

/// A file at the header's path may be the user's own, since the user never names that path.
static qopt_status check_replaceable(const char *header_path, const char *library_path) {
  struct stat info;
  if (stat(header_path, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size == 0)
    return QOPT_OK;
  char start[sizeof HEADER_MARK - 1];
  FILE *file = fopen(header_path, "rbe");
  bool is_ours = file && fread(start, sizeof start, 1, file) == 1 &&
                 memcmp(start, HEADER_MARK, sizeof start) == 0;
  if (file)
    fclose(file);
  return is_ours ? QOPT_OK
                 : qopt_fail(QOPT_INVALID_ARGUMENT,
                             "%s: its header would replace %s, which qopt did not write; move that "
                             "file or choose another name",
                             library_path, header_path);
}

/// Names come from the model, and must stay inside their comment.
static qopt_label in_comment(const char *name) {
  qopt_label safe = qopt_labelf("%s", name);
  for (char *c = safe.text; *c; c++)
    *c = (unsigned char)*c < ' ' || *c == '\\' || *c == '?' ? '_' : *c;
  return safe;
}

static void write_entry(FILE *out, const qopt_entry *entry) {
  fprintf(out, "///\n/// Entry \"%s\":\n", in_comment(entry->name).text);
  for (int64_t i = 0; i < entry->num_inputs + entry->num_outputs; i++) {
    const qopt_tensor_spec *spec = &entry->tensors[i];
    fprintf(out, "///   %-6s %s: %s[",
            i >= entry->num_inputs ? "output"
            : spec->is_updated     ? "in-out"
                                   : "input",
            in_comment(spec->name).text, qopt_format_name(spec->format));
    for (int axis = 0; axis < spec->rank; axis++)
      if (spec->shape[axis] < 0)
        fprintf(out, "%s?", axis ? ", " : "");
      else
        fprintf(out, "%s%" PRId64, axis ? ", " : "", spec->shape[axis]);
    fprintf(out, "]\n");
  }
}

static void write_header(FILE *out, const qopt_lowered *lowered, const char *prefix) {
  qopt_label machines = lowered->target->gpu
                            ? qopt_labelf("GPUs from sm_%d on", lowered->target->gpu)
                            : qopt_labelf("CPUs with %s", lowered->target->name);
  fprintf(out,
          HEADER_MARK "%s, for %s. Link the library and libqopt_runtime.\n"
                      "#pragma once\n\n#include <qopt/runtime.h>\n\n"
                      "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
                      "/// The compiled module, for qopt_module_entry.\n",
          qopt_version(), machines.text);
  for (ptrdiff_t i = 0; i < arrlen(lowered->interface->entries); i++)
    write_entry(out, &lowered->interface->entries[i]);
  const qopt_entry *first = &lowered->interface->entries[0];
  fprintf(out,
          "const qopt_module *%s_module(void);\n\n"
          "/// Calls the first entry, as qopt_entry_call does.\n"
          "static inline qopt_status %s_call(const DLTensor *inputs, const DLTensor *outputs) {\n"
          "  const qopt_entry *entry;\n"
          "  qopt_status status = qopt_module_entry(%s_module(), NULL, &entry);\n"
          "  return status != QOPT_OK ? status : qopt_entry_call(entry, inputs, %" PRId64
          ", outputs, %" PRId64 ");\n"
          "}\n\n#ifdef __cplusplus\n}\n#endif\n",
          prefix, prefix, prefix, first->num_inputs, first->num_outputs);
}

// ---- Linking ----

/// A relative path that starts with a dash or an at sign would be read as an option.
static void as_operand(char *operand, const char *path) {
  snprintf(operand, PATH_MAX + 2, "%s%s", *path == '/' ? "" : "./", path);
}

/// The temporary files of one link.
enum { OBJECT, SCRIPT, LINKED, NAMESAKE, LINK_FILES };

/// Runs the first linker that is installed and knows the architecture, which fills in argument 0.
static qopt_status run_linker(const char **arguments, const qopt_target *host, const char *path) {
  const char *cross =
      host->architecture == QOPT_CPU_AARCH64 ? "aarch64-linux-gnu-ld" : "x86_64-linux-gnu-ld";
  const char *linkers[] = {"ld.lld-22", "ld.lld",
                           host->architecture == QOPT_OWN_ARCHITECTURE ? "ld" : cross};
  int error = ENOENT, exit_status = 0;
  for (int i = 0; i < QOPT_COUNT(linkers) && error == ENOENT; i++) {
    arguments[0] = linkers[i];
    error = qopt_run(arguments, NULL, &exit_status);
  }
  if (error)
    return qopt_fail(QOPT_IO_ERROR,
                     "%s: cannot run a linker (%s or ld.lld): %s. Saving a library needs one; "
                     "install binutils or lld",
                     path, arguments[0], strerror(error));
  return exit_status ? qopt_fail(QOPT_IO_ERROR, "%s: %s failed to link it", path, arguments[0])
                     : QOPT_OK;
}

static qopt_status link_shared(const qopt_pending_file files[LINK_FILES], const qopt_target *host,
                               const char *path) {
  char runtime[PATH_MAX + 2], names[LINK_FILES][PATH_MAX + 2];
  for (int i = 0; i < LINK_FILES; i++)
    as_operand(names[i], files[i].temporary);
  if (host->architecture != QOPT_OWN_ARCHITECTURE) {
    // That architecture's runtime is not at hand. Any library of its name records the dependency.
    as_operand(runtime, files[NAMESAKE].temporary);
    QOPT_TRY(run_linker((const char *[]){NULL, "-shared", "-soname", "libqopt_runtime.so.1", "-o",
                                         runtime, names[OBJECT], NULL},
                        host, path));
  } else if (!realpath(qopt_runtime_path(), runtime)) {
    return qopt_fail(QOPT_IO_ERROR, "cannot find libqopt_runtime: %s", strerror(errno));
  }
  // Unless its host has loaded the runtime already, the library looks for it beside itself.
  const char *arguments[] = {NULL,          "-shared", "--eh-frame-hdr", "-z",
                             "noexecstack", "-rpath",  "$ORIGIN",        "-T",
                             names[SCRIPT], "-o",      names[LINKED],    names[OBJECT],
                             runtime,       NULL};
  return run_linker(arguments, host, path);
}

static qopt_status copy_with_weights(const char *linked, const qopt_lowered *lowered,
                                     qopt_pending_file *library) {
  LLVMMemoryBufferRef elf;
  char *message = NULL;
  struct stat info;
  if (LLVMCreateMemoryBufferWithContentsOfFile(linked, &elf, &message)) {
    qopt_status status = qopt_fail(QOPT_IO_ERROR, "%s: cannot link it: %s", library->path, message);
    LLVMDisposeMessage(message);
    return status;
  }
  if (stat(linked, &info) == 0) // A linker's output has the mode that a library should have.
    fchmod(fileno(library->stream), info.st_mode & ACCESSPERMS);
  // The page cache keeps a huge page only if one write fills it.
  char *buffer = malloc(QOPT_HUGE_PAGE);
  setvbuf(library->stream, buffer, _IOFBF, QOPT_HUGE_PAGE);
  qopt_status status = qopt_write_with_weights(LLVMGetBufferStart(elf), LLVMGetBufferSize(elf),
                                               lowered, qopt_file_write, library);
  LLVMDisposeMemoryBuffer(elf);
  status = qopt_file_close(library, status);
  free(buffer);
  return status;
}

/// The linker sees only the code. The weights are added to what it makes.
static qopt_status write_shared(LLVMMemoryBufferRef code, const qopt_lowered *lowered,
                                qopt_pending_file *library) {
  if (!library->temporary[0])
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: a library must be a regular file", library->path);
  const qopt_target *host = qopt_host_of(lowered->target);
  qopt_label script = qopt_labelf(QOPT_LIBRARY_SCRIPT, host->weights_section);
  const MlirStringRef contents[LINK_FILES] = {
      [OBJECT] = {LLVMGetBufferStart(code), LLVMGetBufferSize(code)},
      [SCRIPT] = qopt_str(script.text),
      [LINKED] = qopt_str(""),
      [NAMESAKE] = qopt_str("")};
  qopt_pending_file files[LINK_FILES] = {0};
  qopt_status status = QOPT_OK;
  for (int i = 0; i < LINK_FILES && status == QOPT_OK; i++) {
    status = qopt_file_begin(&files[i], library->path);
    if (status == QOPT_OK)
      qopt_file_write(&files[i], contents[i].data, contents[i].length);
    status = qopt_file_close(&files[i], status);
  }
  if (status == QOPT_OK)
    status = link_shared(files, host, library->path);
  if (status == QOPT_OK)
    status = copy_with_weights(files[LINKED].temporary, lowered, library);
  for (int i = 0; i < LINK_FILES; i++)
    if (files[i].temporary[0])
      unlink(files[i].temporary);
  return status;
}

qopt_status qopt_save_library(qopt_program *program, const char *path) {
  const char *extension = strrchr(file_name(path), '.');
  char header_path[PATH_MAX];
  snprintf(header_path, sizeof header_path, "%.*s.h",
           (int)(extension ? (size_t)(extension - path) : strlen(path)), path);
  if (strcmp(header_path, path) == 0)
    return qopt_fail(QOPT_INVALID_ARGUMENT, "%s: that is the name of the library's header", path);
  QOPT_TRY(check_replaceable(header_path, path));

  qopt_label prefix = qopt_library_prefix(path);
  LLVMMemoryBufferRef code;
  QOPT_TRY(qopt_program_generate(program, prefix.text, QOPT_CODE_OBJECT, &code));
  qopt_pending_file library, header = {0};
  qopt_status status = qopt_file_begin(&library, path);
  if (status == QOPT_OK)
    status = write_shared(code, &program->lowered, &library);
  LLVMDisposeMemoryBuffer(code);
  if (status == QOPT_OK)
    status = qopt_file_begin(&header, header_path);
  if (status == QOPT_OK)
    write_header(header.stream, &program->lowered, prefix.text);
  return qopt_file_commit(&header, qopt_file_commit(&library, qopt_file_close(&header, status)));
}
