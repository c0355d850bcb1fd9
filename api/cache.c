#include "api/cache.h"

#include "api/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <link.h>
#include <llvm-c/Core.h>
#include <qopt/compiler.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
  MAX_BYTES = 256 << 20,
  MIN_ENTRY_BYTES = 64 << 10, ///< A smaller entry counts as this much, which bounds their number.
  ABANDONED_SECONDS = 3600,   ///< No writer takes this long.
  KEY_DIGITS = 2 * LLVM_BLAKE3_OUT_LEN,
};

static const char magic[16] = "qopt code 1\n", suffix[] = ".code";

/// The start of a cache file. The object code follows it.
typedef struct header {
  char magic[sizeof magic];
  uint8_t checksum[LLVM_BLAKE3_OUT_LEN]; ///< A hash of the key and the object.
} header;

// ---- The folder and the key ----

/// Creates the cache's folder. qopt runs its files, so no other user may be able to write there.
static bool make_private_folder(char *path) {
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, S_IRWXU);
  }
  mkdir(path, S_IRWXU);
  struct stat info;
  return stat(path, &info) == 0 && S_ISDIR(info.st_mode) && info.st_uid == geteuid() &&
         !(info.st_mode & (S_IWGRP | S_IWOTH));
}

int qopt_cache_folder(char *folder, size_t size) {
  static const struct {
    const char *variable, *rest;
  } places[] = {{"QOPT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/qopt"}, {"HOME", "/.cache/qopt"}};
  for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
    const char *start = secure_getenv(places[i].variable);
    if (start && (i == 0 || *start == '/'))
      return *start && (size_t)snprintf(folder, size, "%s%s", start, places[i].rest) < size &&
             make_private_folder(folder);
  }
  return false;
}

typedef struct build_search {
  llvm_blake3_hasher *hasher;
  uintptr_t address;
  bool is_found;
} build_search;

/// Hashes the notes of the library that holds the address. The linker's build ID is among them.
static int hash_notes(struct dl_phdr_info *library, size_t size, void *state) {
  (void)size;
  build_search *search = state;
  const ElfW(Phdr) *first = library->dlpi_phdr, *end = first + library->dlpi_phnum, *part;
  bool holds = false;
  for (part = first; part < end; part++)
    holds |= part->p_type == PT_LOAD &&
             search->address - (library->dlpi_addr + part->p_vaddr) < part->p_memsz;
  for (part = first; holds && part < end; part++) {
    if (part->p_type == PT_NOTE) {
      llvm_blake3_hasher_update(search->hasher, (const void *)(library->dlpi_addr + part->p_vaddr),
                                part->p_memsz);
      search->is_found = true;
    }
  }
  return holds;
}

static bool hash_build(llvm_blake3_hasher *hasher, const void *address) {
  build_search search = {hasher, (uintptr_t)address};
  dl_iterate_phdr(hash_notes, &search);
  return search.is_found;
}

static void hash_text(MlirStringRef piece, void *hasher) {
  llvm_blake3_hasher_update(hasher, piece.data, piece.length);
}

void qopt_cache_locate(MlirOperation module, qopt_isa isa, qopt_cache_entry *entry) {
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init_derive_key(&hasher, magic);
  if (!qopt_cache_folder(entry->folder, sizeof entry->folder) || !hash_build(&hasher, magic) ||
      !hash_build(&hasher, llvm_blake3_version())) {
    entry->folder[0] = '\0';
    return;
  }
  llvm_blake3_hasher_update(&hasher, &isa, sizeof isa);
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsAssumeVerified(flags);
  mlirOperationPrintWithFlags(module, flags, hash_text, &hasher);
  mlirOpPrintingFlagsDestroy(flags);
  llvm_blake3_hasher_finalize(&hasher, entry->key, sizeof entry->key);
}

// ---- Entries ----

static void path_of(const qopt_cache_entry *entry, char path[PATH_MAX]) {
  char digits[KEY_DIGITS + 1];
  for (size_t i = 0; i < sizeof entry->key; i++)
    snprintf(digits + 2 * i, 3, "%02x", entry->key[i]);
  snprintf(path, PATH_MAX, "%s/%s%s", entry->folder, digits, suffix);
}

static header header_for(const qopt_cache_entry *entry, const char *object, size_t size) {
  header made;
  memcpy(made.magic, magic, sizeof magic);
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init_keyed(&hasher, entry->key);
  llvm_blake3_hasher_update(&hasher, object, size);
  llvm_blake3_hasher_finalize(&hasher, made.checksum, sizeof made.checksum);
  return made;
}

LLVMMemoryBufferRef qopt_cache_load(const qopt_cache_entry *entry) {
  if (!entry->folder[0])
    return NULL;
  char path[PATH_MAX];
  path_of(entry, path);
  FILE *file = fopen(path, "rbe");
  if (!file)
    return NULL;
  struct stat info;
  bool fits = fstat(fileno(file), &info) == 0 && info.st_size > (off_t)sizeof(header) &&
              info.st_size <= MAX_BYTES;
  size_t size = fits ? info.st_size - sizeof(header) : 0;
  char *bytes = fits ? malloc(size) : NULL;
  header stored;
  LLVMMemoryBufferRef object = NULL;
  if (bytes && fread(&stored, sizeof stored, 1, file) == 1 && fread(bytes, size, 1, file) == 1) {
    header expected = header_for(entry, bytes, size);
    if (memcmp(&stored, &expected, sizeof stored) == 0)
      object = LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes, size, "");
  }
  if (object)
    futimens(fileno(file), NULL); // Its age is the time since its last use.
  free(bytes);
  fclose(file);
  return object;
}

typedef struct stored_file {
  char name[KEY_DIGITS + sizeof suffix];
  int64_t bytes;
  time_t used;
} stored_file;

static int newest_first(const void *left, const void *right) {
  const stored_file *a = left, *b = right;
  return (a->used < b->used) - (a->used > b->used);
}

/// Removes the entries least recently used, and what interrupted writers left. Others' files stay.
static void trim(const char *path) {
  DIR *folder = opendir(path);
  if (!folder)
    return;
  int descriptor = dirfd(folder);
  stored_file *files = NULL;
  for (const struct dirent *item; descriptor >= 0 && (item = readdir(folder));) {
    const char *name = item->d_name;
    struct stat info;
    if (strspn(name, "0123456789abcdef") != KEY_DIGITS ||
        strncmp(name + KEY_DIGITS, suffix, strlen(suffix)) != 0 ||
        fstatat(descriptor, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
      continue;
    stored_file file = {"", info.st_size > MIN_ENTRY_BYTES ? info.st_size : MIN_ENTRY_BYTES,
                        info.st_mtime};
    if ((size_t)snprintf(file.name, sizeof file.name, "%s", name) < sizeof file.name)
      arrput(files, file);
    else if (time(NULL) - file.used > ABANDONED_SECONDS)
      unlinkat(descriptor, name, 0);
  }
  if (files)
    qsort(files, arrlenu(files), sizeof *files, newest_first);
  for (int64_t i = 0, total = 0; i < arrlen(files); i++) {
    total += files[i].bytes;
    if (total > MAX_BYTES)
      unlinkat(descriptor, files[i].name, 0);
  }
  arrfree(files);
  closedir(folder);
}

void qopt_cache_store(const qopt_cache_entry *entry, LLVMMemoryBufferRef object) {
  if (!entry->folder[0])
    return;
  char path[PATH_MAX];
  path_of(entry, path);
  qopt_pending_file file;
  if (qopt_file_begin(&file, path) != QOPT_OK)
    return;
  header made = header_for(entry, LLVMGetBufferStart(object), LLVMGetBufferSize(object));
  qopt_file_write(&file, (const char *)&made, sizeof made);
  qopt_file_write(&file, LLVMGetBufferStart(object), LLVMGetBufferSize(object));
  if (qopt_file_commit(&file, QOPT_OK) == QOPT_OK)
    trim(entry->folder);
}
