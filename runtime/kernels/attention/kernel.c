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

void QOPT_KERNEL(void *context, int64_t begin, int64_t end) {
  (void)begin, (void)end;
  qopt_attention_job *job = context;
  const qopt_attention_call *call = &job->call;
  block b = {call, .query = matrix_of(&call->query, call->depth),
             .key = matrix_of(&call->key, call->depth),
             .value = matrix_of(&call->value, call->value_depth),
             .mask = matrix_of(&call->mask, call->keys)};
  if (!claim_workspace(&b)) {
    job->is_out_of_memory = true;
    return;
  }
  int64_t blocks = qopt_ceil_div(job->rows, BLOCK_ROWS);
  int64_t tasks = call->batch * call->key_heads * blocks;
  for (int64_t task, head = -1; (task = job->next_task++) < tasks; head = task / blocks) {
    if (task / blocks != head)
      memset(b.kept_counts, 0, sizeof b.kept_counts);
    // Later queries see more keys, and threads finish closer together if long tasks go first.
    aim(&b, job, task / blocks, (blocks - 1 - task % blocks) * BLOCK_ROWS);
    if (job->rows <= MAX_STREAM_ROWS)
      attend_streaming(&b);
    else
      attend_in_tiles(&b);
  }
}
