// Checks accesses to global memory, and records writes so that two orders can be compared.
#include "machine.h"

#include <inttypes.h>

enum { PAGE_BYTES = 1024 };

/// The record of a part of a range that the kernel has written to.
struct Page {
  uint8_t *memory;
  size_t bytes;
  uint8_t original[PAGE_BYTES], first_result[PAGE_BYTES];
  Touch writes[PAGE_BYTES];
};

/// Gives the index of the first range that ends after `address`.
static size_t first_range_after(const Ranges *ranges, uint64_t address) {
  size_t low = 0, high = ranges->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (ranges->items[middle].end > address)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

void add_range(Ranges *ranges, Range range) {
  if (range.start == range.end)
    return;
  size_t first = first_range_after(ranges, range.start), last = first, count = ranges->count;
  for (; last < count && ranges->items[last].start < range.end; last++) {
    Range other = ranges->items[last];
    range.start = other.start < range.start ? other.start : range.start;
    range.end = other.end > range.end ? other.end : range.end;
  }
  APPEND(*ranges, range);
  memmove(ranges->items + first + 1, ranges->items + last, (count - last) * sizeof(Range));
  ranges->items[first] = range;
  ranges->count = first + 1 + count - last;
}

static bool holds(Range range, uint64_t address, size_t bytes) {
  return address >= range.start && address < range.end && bytes <= range.end - address;
}

ptrdiff_t find_range(const Ranges *ranges, uint64_t address, size_t bytes) {
  size_t index = first_range_after(ranges, address);
  return index < ranges->count && holds(ranges->items[index], address, bytes) ? (ptrdiff_t)index
                                                                              : -1;
}

static _Noreturn void fail_stray(Machine *m, uint64_t address, size_t bytes, Access access) {
  const Ranges *ranges = m->request.memory;
  size_t next = first_range_after(ranges, address);
  Range nearest = next < ranges->count ? ranges->items[next] : (Range){0};
  if (next &&
      (next == ranges->count || (nearest.start > address &&
                                 address - ranges->items[next - 1].end < nearest.start - address)))
    nearest = ranges->items[next - 1];
  fail_launch(m, ILLEGAL_ADDRESS,
              "stray %s of %zu bytes of global memory at 0x%" PRIx64 " (offset %" PRId64
              " from the nearest buffer, of %" PRIu64 " bytes)",
              access < WRITE ? "read" : "write", bytes, address, (int64_t)(address - nearest.start),
              nearest.end - nearest.start);
}

/// Gives the record for an address in the last range. Pages are aligned, so no access spans two.
static Page *page_at(Machine *m, uint64_t address, bool create) {
  Range range = m->request.memory->items[m->last_range];
  Page ***table = &m->pages[m->last_range];
  if (!*table && !create)
    return NULL;
  if (!*table)
    *table = zeroed((range.end - range.start) / PAGE_BYTES + 2, sizeof **table);
  Page **entry = &(*table)[address / PAGE_BYTES - range.start / PAGE_BYTES];
  if (*entry || !create)
    return *entry;
  uint64_t start = address - address % PAGE_BYTES, end = start + PAGE_BYTES;
  start = start < range.start ? range.start : start;
  Page *page = *entry = zeroed(1, sizeof *page);
  page->memory = (uint8_t *)start;
  page->bytes = (end < range.end ? end : range.end) - start;
  memcpy(page->original, page->memory, page->bytes);
  memcpy(page->first_result, page->memory, page->bytes);
  APPEND(m->written_pages, page);
  return page;
}

static _Noreturn void fail_race(Machine *m, uint64_t address, Touch earlier) {
  fail_launch(m, LAUNCH_FAILED,
              "race in global memory: thread %u of %s block also wrote byte %" PRIu64
              " of the buffer at 0x%" PRIx64,
              earlier.thread, earlier.time < m->block_start ? "another" : "this",
              address - m->request.memory->items[m->last_range].start,
              m->request.memory->items[m->last_range].start);
}

uint8_t *access_global(Machine *m, uint64_t address, size_t bytes, Access access) {
  const Ranges *ranges = m->request.memory;
  if (!ranges->count || !holds(ranges->items[m->last_range], address, bytes)) {
    ptrdiff_t index = find_range(ranges, address, bytes);
    if (index < 0)
      fail_stray(m, address, bytes, access);
    m->last_range = index;
  }
  if (access != WRITE) {
    m->traffic.bytes_read += (int64_t)bytes;
    m->traffic.narrow_reads += bytes < 16;
  }
  if (access >= WRITE)
    m->traffic.bytes_written += (int64_t)bytes;
  uint8_t *memory = (uint8_t *)address;
  Page *page = access == READ ? NULL : page_at(m, address, access >= WRITE);
  for (size_t i = 0; page && i < bytes; i++) {
    Touch *write = &page->writes[memory - page->memory + i];
    if (write->time && access == READ_UNCHANGING)
      fail_launch(m, LAUNCH_FAILED,
                  "race in global memory: ld.global.nc reads what this launch wrote at 0x%" PRIx64,
                  address + i);
    if (write->time && !comes_after(m, *write))
      fail_race(m, address + i, *write);
    // An atomic update leaves no mark. If it races with a store, one order has the store first.
    if (access == WRITE)
      *write = (Touch){m->time, m->thread->index};
  }
  return memory;
}

void rewind_global(Machine *m) {
  for (size_t i = 0; i < m->written_pages.count; i++) {
    Page *page = m->written_pages.items[i];
    memcpy(page->first_result, page->memory, page->bytes);
    memcpy(page->memory, page->original, page->bytes);
    memset(page->writes, 0, sizeof page->writes);
  }
}

void compare_global(Machine *m) {
  for (size_t i = 0; i < m->written_pages.count; i++) {
    const Page *page = m->written_pages.items[i];
    for (size_t byte = 0; byte < page->bytes; byte++) {
      if (page->memory[byte] == page->first_result[byte])
        continue;
      uint64_t address = (uintptr_t)page->memory + byte;
      uint64_t start = m->request.memory->items[find_range(m->request.memory, address, 1)].start;
      fail_launch(m, LAUNCH_FAILED,
                  "the result depends on the order of threads, or on an unset register or local: "
                  "byte %" PRIu64 " of the buffer at 0x%" PRIx64
                  " is 0x%02x forward and 0x%02x reversed",
                  address - start, start, page->first_result[byte], page->memory[byte]);
    }
  }
}

void release_global(Machine *m) {
  for (size_t i = 0; i < m->written_pages.count; i++)
    free(m->written_pages.items[i]);
  for (size_t i = 0; i < m->request.memory->count; i++)
    free(m->pages[i]);
  free(m->written_pages.items);
  free(m->pages);
}
