// Calling compiled code so that stray accesses and results that depend on threads show.
#pragma once

#include "runtime/abi.h"

typedef qopt_status call_fn(const qopt_entry *entry, const DLTensor *inputs, int num_inputs,
                            const DLTensor *outputs, int num_outputs);

/// Set for a graph that oneDNN may run, whose bits can depend on the threads.
extern bool keeps_threads;

/// Calls `entry` through `call` twice. One call has another number of threads, and buffers that end
/// at an inaccessible page. It fails unless both give the same bits.
QOPT_MUST_USE qopt_status call_guarded(call_fn *call, const qopt_entry *entry,
                                       const DLTensor *inputs, int num_inputs,
                                       const DLTensor *outputs, int num_outputs);

/// Checked calls refuse an entry with strided inputs. The fuzzer's only permute axes, so their
/// buffers have the dense size.
qopt_entry as_dense(const qopt_entry *entry);

size_t bytes_of(const DLTensor *tensor);

/// Zeroed pages. `sharing` is MAP_SHARED or MAP_PRIVATE.
void *map_pages(size_t bytes, int sharing);
