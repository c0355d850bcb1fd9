// Computing a kernel's values on demand: asked for a value at a position, an op asks for its
// operands at the positions it needs, until the request reaches memory.
#pragma once

#include "lowering/emit/position.h"
#include "lowering/plan/schedule.h"

/// Words that a kernel sets when an index is out of range.
enum { QOPT_FAULT_IS_SET, QOPT_FAULT_VALUE, QOPT_FAULT_LIMIT, QOPT_FAULT_WORDS };

typedef struct qopt_puller {
  qopt_emitter *e;
  const qopt_schedule *schedule;
  MlirValue *arguments; ///< The address of each argument of the kernel.
  MlirValue fault;      ///< Null on a GPU, where a bad index ends the kernel.
  /// A GPU's tile. Local positions count from its first element, which keeps their numbers small.
  /// On a CPU these are null, and all positions count from the tensor's.
  MlirValue first_row, strip;

  /// The state of each home. Its address is that of position 0, even if only a tile's part exists.
  struct qopt_home_state {
    MlirValue address;
    bool is_filled;
  } *homes;

  /// stb_ds array of what has been computed for the current vector.
  struct qopt_pulled {
    MlirValue value;
    int position;
    MlirValue vector;
    bool is_uniform;
  } *known;
  int last_position;
  bool failed; ///< An error has been emitted.
} qopt_puller;

void qopt_puller_free(qopt_puller *p);

/// Forgets what was computed, before moving on to another vector.
static inline void qopt_pull_reset(qopt_puller *p) {
  arrsetlen(p->known, 0);
}

/// Computes the elements of `value` at a position, from the kernel's arguments and filled homes.
/// Until the next reset, every call must be for the same position.
MlirValue qopt_pull(qopt_puller *p, MlirValue value, const qopt_position *at);
void qopt_store_home(qopt_puller *p, int index, MlirValue vector, const qopt_position *at);

/// The position `at` in `value`, counted from the tensor's first element and not the tile's.
qopt_position qopt_position_in_tensor(qopt_puller *p, MlirValue value, const qopt_position *at);

/// The format in which a home's memory holds it.
qopt_format qopt_home_format(const qopt_home *home);
