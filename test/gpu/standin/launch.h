// One launch of a kernel, as the driver asks for it.
#pragma once

#include "program.h"

typedef struct {
  uint64_t start, end;
} Range;
typedef LIST(Range) Ranges;

typedef struct {
  int64_t bytes_read, bytes_written, narrow_reads;
} Traffic;

typedef struct {
  const Module *module;
  const Function *kernel;
  unsigned blocks, threads;
  size_t dynamic_shared_bytes;
  size_t device_shared_bytes; ///< The most that the device can give a block.
  void **parameters;
  const Ranges *memory; ///< Device memory, sorted and without overlaps.
} Request;

/// Runs a kernel in two orders from the same memory, and adds one order's accesses to `traffic`.
/// A failure leaves its description in `message`.
Result run_kernel(const Request *request, Traffic *traffic, char *message);

/// Adds a range to sorted ranges, and merges it with those that it overlaps.
void add_range(Ranges *ranges, Range range);
/// Gives the index of the range that holds all of the bytes, or -1.
ptrdiff_t find_range(const Ranges *ranges, uint64_t address, size_t bytes);
