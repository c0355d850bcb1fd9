// libqopt for a host that uses MLIR's C API itself. The host links its own copy of that API, and
// must load the same libMLIR as libqopt does. The rules of compiler.h apply here too.
#ifndef QOPT_MLIR_H
#define QOPT_MLIR_H

#include <mlir-c/IR.h>
#include <mlir-c/Pass.h>
#include <qopt/compiler.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Loads the qopt dialect into the host's context, and makes a program that works there.
/// Diagnostics also go on to the handlers that the context already has. The context must outlive
/// the program, and every module made from it.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_create_in(MlirContext context,
                                                          qopt_program **program);

/// Verifies a module of the program's context, and reads a copy of it.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_read_module(qopt_program *program,
                                                            MlirModule module);
/// The IR as it stands, which the program owns. Null until it has read a graph.
QOPT_API MlirModule qopt_program_get_module(qopt_program *program);

/// Changes a builtin.module in place. To fail, it emits an error and returns false.
typedef bool (*qopt_custom_pass_fn)(void *user, MlirOperation module);

/// Adds a pass to the list at `point`. See qopt_program_add_patterns for `order`. Fails if either
/// list has something of this name already. The IR is verified after the pass.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_add_pass(qopt_program *program,
                                                         qopt_pipeline_point point, int order,
                                                         const char *name, qopt_custom_pass_fn run,
                                                         void *user);

/// Appends a textual pipeline of graph passes to the host's manager, which is anchored on
/// builtin.module. They use the program's options and custom passes, and add to its report.
/// The program holds the constants that they make, so it must outlive the manager and the IR.
QOPT_API QOPT_MUST_USE qopt_status qopt_program_populate(qopt_program *program,
                                                         MlirOpPassManager manager,
                                                         const char *pipeline);

#ifdef __cplusplus
}
#endif
#endif
