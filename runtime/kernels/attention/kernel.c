// Compiled once for each instruction set and dot product. QOPT_KERNEL names the result.
#include "runtime/kernels/attention/stream.h"
#include "runtime/kernels/attention/tile.h"
#include "runtime/memory.h"

enum { KEPT_BYTES = 256 << 10 }; ///< Of fetched keys and values, which stay in L2.

static bool claim_workspace(block *b) {
  int64_t depth = b->key.vectors, value_depth = b->value.vectors;
  int64_t tile_bytes = TILE_KEYS * (depth + value_depth) * (int64_t)sizeof(f32v);
  b->slots = qopt_min(KEPT_BYTES / tile_bytes + 1, MAX_SLOTS);
  int64_t vectors = (BLOCK_ROWS + b->slots * TILE_KEYS + LANES) * (depth + value_depth);
  b->queries = qopt_workspace(QOPT_WORKSPACE_WORKER, vectors * sizeof(f32v));
  if (!b->queries)
    return false;
  b->sums = b->queries + BLOCK_ROWS * depth;
  b->keys = b->sums + BLOCK_ROWS * value_depth;
  b->values = b->keys + b->slots * TILE_KEYS * depth;
  b->spare = b->values + b->slots * TILE_KEYS * value_depth;
  return true;
}

/// Points `b` at rows from `first` on, among those that read the head of keys number `index`.
static void aim(block *b, const qopt_attention_job *job, int64_t index, int64_t first) {
  const qopt_attention_call *call = b->call;
  int64_t batch = index / call->key_heads, key_head = index % call->key_heads;
  int64_t position = first / job->group, member = first % job->group;
  b->key.data = row_of(&call->key, &b->key, batch, key_head, 0);
  b->value.data = row_of(&call->value, &b->value, batch, key_head, 0);
  b->rows = (int)qopt_min(BLOCK_ROWS, job->rows - first);
  for (int row = 0; row < b->rows; row++) {
    int64_t head = key_head * job->group + member;
    b->positions[row] = b->last_position = position;
    b->query_rows[row] = row_of(&call->query, &b->query, batch, head, position);
    b->mask_rows[row] = row_of(&call->mask, &b->mask, batch, head, position);
    b->out_rows[row] =
        job->out + ((batch * call->queries + position) * call->heads + head) * call->value_depth;
    if (++member == job->group) {
      member = 0;
      position++;
    }
  }
}

/// The thread that ends a head's last section merges them all, so no second launch is needed.
static void run_section(block *b, const qopt_attention_job *job, int64_t index, int64_t section) {
  uint8_t *sections = job->section_data + index * job->sections * job->section_bytes;
  b->first_key = section * QOPT_SECTION_KEYS;
  b->end_key = qopt_min(b->first_key + QOPT_SECTION_KEYS, b->call->keys);
  attend_to_section(b, (qopt_attention_section *)(sections + section * job->section_bytes));
  if (++job->finished_sections[index] == job->sections)
    merge_sections(b, sections, job->sections, job->section_bytes);
}

static void run_tasks(void *context, qopt_tasks *tasks) {
  qopt_attention_job *job = context;
  const qopt_attention_call *call = &job->call;
  block b = {call,
             .query = matrix_of(&call->query, call->depth),
             .key = matrix_of(&call->key, call->depth),
             .value = matrix_of(&call->value, call->value_depth),
             .mask = matrix_of(&call->mask, call->keys),
             .end_key = call->keys};
  if (!claim_workspace(&b)) {
    job->is_out_of_memory = true;
    return;
  }
  const int64_t per_head = job->blocks * job->sections;
  for (int64_t task, head = -1; (task = qopt_next_task(tasks)) >= 0; head = task / per_head) {
    if (task / per_head != head)
      memset(b.kept_counts, 0, sizeof b.kept_counts);
    // Later queries see more keys, and threads finish closer together if long tasks go first.
    aim(&b, job, task / per_head, (job->blocks - 1 - task % job->blocks) * BLOCK_ROWS);
    if (job->sections > 1)
      run_section(&b, job, task / per_head, task % per_head);
    else if (job->rows <= QOPT_MAX_STREAM_QUERIES)
      attend_streaming(&b);
    else
      attend_in_tiles(&b);
  }
}

const qopt_attention_kernel QOPT_KERNEL = {BLOCK_ROWS, run_tasks};
