#include "lowering/object/elf.h"

#include "runtime/memory.h"
#include "runtime/status.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

size_t qopt_weight_stride(const qopt_weight *weight) {
  return (weight->bytes / QOPT_ALIGNMENT + 1) * QOPT_ALIGNMENT;
}

static Elf64_Shdr *find_section(char *elf, const char *name) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)elf;
  Elf64_Shdr *sections = (Elf64_Shdr *)(elf + header->e_shoff);
  const char *names = elf + sections[header->e_shstrndx].sh_offset;
  for (int i = 0; i < header->e_shnum; i++)
    if (strcmp(names + sections[i].sh_name, name) == 0)
      return &sections[i];
  return NULL;
}

static Elf64_Phdr *find_last_segment(char *elf) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)elf;
  Elf64_Phdr *segments = (Elf64_Phdr *)(elf + header->e_phoff), *last = NULL;
  for (int i = 0; i < header->e_phnum; i++)
    last = segments[i].p_type == PT_LOAD ? &segments[i] : last;
  return last;
}

/// Moves the placeholder section past the file's `size` bytes, and gives it `bytes`. Returns its
/// new offset, or 0 if the file is not laid out as this needs.
static size_t grow_section(char *elf, size_t size, const qopt_target *host, size_t bytes) {
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)elf;
  if (size < sizeof *header || header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr) > size)
    return 0;
  Elf64_Phdr *segment = find_last_segment(elf); // An object has none.
  Elf64_Shdr *section = find_section(elf, segment ? QOPT_LIBRARY_WEIGHTS : host->weights_section);
  if (!section ||
      (segment && (segment->p_vaddr != section->sh_addr || segment->p_memsz != section->sh_size)))
    return 0;
  // Where addresses and offsets agree within a huge page, Linux can map the file in such pages.
  if (segment && bytes >= 32 * (size_t)QOPT_HUGE_PAGE)
    segment->p_align = QOPT_HUGE_PAGE;
  size_t alignment = segment ? segment->p_align : QOPT_ALIGNMENT;
  section->sh_offset =
      (size + alignment - 1) / alignment * alignment + section->sh_addr % alignment;
  section->sh_size = bytes;
  if (segment) {
    segment->p_offset = section->sh_offset;
    segment->p_filesz = segment->p_memsz = bytes;
  }
  return section->sh_offset;
}

static void write_zeros(size_t count, qopt_write_fn write, void *user) {
  static const char zeros[QOPT_ALIGNMENT] = {0};
  for (size_t at = 0; at < count; at += sizeof zeros)
    write(user, zeros, count - at < sizeof zeros ? count - at : sizeof zeros);
}

qopt_status qopt_write_with_weights(const void *elf, size_t size, const qopt_lowered *lowered,
                                    qopt_write_fn write, void *user) {
  const qopt_weight *weights = lowered->weights;
  size_t bytes = QOPT_ALIGNMENT; // The section is never empty.
  for (ptrdiff_t i = 0; i < arrlen(weights); i++)
    bytes += qopt_weight_stride(&weights[i]);
  char *copy = qopt_allocate(size);
  if (!copy)
    return QOPT_OUT_OF_MEMORY;
  size_t offset = grow_section(memcpy(copy, elf, size), size, qopt_host_of(lowered->target), bytes);
  if (offset)
    write(user, copy, size);
  free(copy);
  if (!offset)
    return qopt_fail(QOPT_IO_ERROR, "the linker left no room for the weights; use GNU ld or lld");

  write_zeros(offset - size, write, user);
  for (ptrdiff_t i = 0; i < arrlen(weights); i++) {
    write(user, weights[i].data, weights[i].bytes);
    write_zeros(qopt_weight_stride(&weights[i]) - weights[i].bytes, write, user);
  }
  write_zeros(QOPT_ALIGNMENT, write, user);
  return QOPT_OK;
}
