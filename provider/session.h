// The provider within one session, and the partitions that it runs there.
#pragma once

#include "provider/model.h"

#include <pthread.h>

typedef struct ort_settings {
  const char *cpu, *report; ///< Either may be NULL.
  const char **disabled;    ///< Names of rewrites, ending with NULL.
  int threads;              ///< 0 to follow the session.
  bool is_strict;           ///< A node that is left to ONNX Runtime fails the load.
} ort_settings;

typedef struct ort_session {
  OrtEp provider; ///< First, so that ONNX Runtime's pointer to it is a pointer to this.
  const OrtLogger *logger;
  ort_scope scope; ///< Holds the settings.
  ort_settings settings;
  _Atomic int threads;    ///< 0 until it is known.
  pthread_mutex_t lock;   ///< For counting threads and for writing the report.
  struct ort_plan *plans; ///< One for each graph and subgraph, the latest first.
  json_t *fallbacks;      ///< Object: the report's entry for each node, by its first output.
  OrtStatus *failure;     ///< What has gone wrong while loading, or NULL.
} ort_session;

/// One partition's code for inputs of certain types.
typedef struct ort_variant {
  const qopt_module *module;
  const qopt_entry *entry;
  ort_type *types;
  ort_scope scope; ///< Holds the types.
} ort_variant;

enum { ORT_MAX_VARIANTS = 8 };

/// A partition with its code.
typedef struct ort_piece {
  OrtNodeComputeInfo kernel; ///< First, as above.
  struct ort_piece *next;
  ort_session *session;
  const ort_graph *graph;
  ort_part part;
  /// Where the fused node has each of the part's inputs, then its constants, then its outputs.
  size_t *places;

  pthread_rwlock_t lock; ///< Runs share it. Compiling another variant holds it alone.
  /// The first is made while loading, and stays. The others replace each other in turn.
  ort_variant variants[ORT_MAX_VARIANTS];
  _Atomic int num_compiled;
  bool needs_fixed_sizes; ///< Fixing only the sizes that are 1 has been tried, and was not enough.
} ort_piece;

/// A graph, and its pieces in the order that they run.
typedef struct ort_plan {
  struct ort_plan *next;
  ort_graph graph;
  ort_piece *pieces;
  bool is_accepted; ///< ONNX Runtime has fused the pieces' nodes.
} ort_plan;

// ---- session.c ----

OrtStatus *ort_session_create(const OrtSessionOptions *options, const OrtLogger *logger,
                              ort_session **session);
void ort_session_destroy(ort_session *session);
void ort_log(const ort_session *session, OrtLoggingLevel level, const char *message);
/// A program with the session's options.
QOPT_MUST_USE qopt_status ort_create_program(const ort_session *session, qopt_program **program);

// ---- partition.c ----

/// Compiles the plan's pieces, and gives each other node a refusal.
OrtStatus *ort_partition(ort_session *session, ort_plan *plan);

// ---- piece.c ----

/// Fills in a zeroed piece that has its session, graph and part. After a failure, it holds nothing.
OrtStatus *ort_piece_compile(ort_piece *piece);
void ort_piece_free(ort_piece *piece);

// ---- threads.c ----

/// The number of threads that the session's own operators get.
OrtStatus *ort_count_threads(const OrtKernelContext *context, int *count);
/// Sets qopt's threads for this thread, and returns the number that puts them back.
int ort_use_threads(int count);

// ---- report.c ----

/// Records which of the plan's nodes were refused.
void ort_note_fallbacks(ort_session *session, const ort_plan *plan);
/// Does nothing unless the settings name a file.
OrtStatus *ort_write_report(ort_session *session);
