// Calling a compiled copy of a program on copies of the inputs, which leaves both as they were.
#pragma once

#include "api/program.h"

typedef struct qopt_trial {
  const qopt_module *module;
  const qopt_entry *entry;
  DLTensor *tensors; ///< Inputs, then outputs: an stb_ds array, which owns their data.
  int64_t (*shapes)[QOPT_MAX_RANK];
  int num_inputs;
} qopt_trial;

/// Compiles and calls the entry `name`, or the first. `trial` starts zeroed, and is freed even
/// after a failure.
QOPT_MUST_USE qopt_status qopt_trial_run(qopt_program *program, const char *name,
                                         const DLTensor *inputs, int count, qopt_trial *trial);
/// The same on the reference evaluator.
QOPT_MUST_USE qopt_status qopt_trial_evaluate(qopt_program *program, const char *name,
                                              const DLTensor *inputs, int count, qopt_trial *trial);
/// Calls the trial's entry again, on fresh copies of the inputs.
QOPT_MUST_USE qopt_status qopt_trial_repeat(const qopt_trial *trial, const DLTensor *inputs);
/// Gives `trial` buffers like those of `made`, but no module. It borrows their shapes.
QOPT_MUST_USE qopt_status qopt_trial_like(const qopt_trial *made, const DLTensor *inputs,
                                          qopt_trial *trial);
void qopt_trial_free(qopt_trial *trial);

/// The function that a trial has run, if it can still be given more results.
QOPT_MUST_USE qopt_status qopt_trial_function(qopt_program *program, const char *name,
                                              MlirOperation *function);
