#include "lowering/gpu/nvvm.h"

#include <mlir-c/Dialect/LLVM.h>

enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3 };

static const char shared_symbol[] = "qopt_shared";
static const MlirType nothing = {NULL};

// ---- Threads ----

static MlirValue read_register(qopt_emitter *e, const char *name) {
  return emit_resize(e, emit_runtime_call(e, name, e->i32, NULL, 0), e->i64, false);
}

MlirValue emit_thread_number(qopt_emitter *e, int threads) {
  // The mask changes nothing, but tells LLVM which bits of an index the thread can set.
  return emit_with(e, "arith.andi", read_register(e, "llvm.nvvm.read.ptx.sreg.tid.x"), threads - 1);
}

MlirValue emit_block_number(qopt_emitter *e) {
  return read_register(e, "llvm.nvvm.read.ptx.sreg.ctaid.x");
}

void emit_barrier(qopt_emitter *e) {
  emit_runtime_call(e, "llvm.nvvm.barrier.cta.sync.aligned.all", nothing,
                    QOPT_VALUES(emit_int(e, e->i32, 0)));
}

MlirValue emit_butterfly(qopt_emitter *e, MlirValue x, int mask) {
  if (qopt_same(element_of(x), e->i1))
    return emit_resize(e, emit_butterfly(e, emit_resize(e, x, e->i32, false), mask), e->i1, false);
  int count = lanes_of(x) * bytes_of_type(element_of(x)) / 4;
  MlirValue words = emit_bits_as(e, x, vector_of(e->i32, count));
  for (int i = 0; i < count; i++) {
    MlirValue word = emit_runtime_call(e, "llvm.nvvm.shfl.sync.bfly.i32", e->i32,
                                       QOPT_VALUES(emit_int(e, e->i32, -1), emit_lane(e, words, i),
                                                   emit_int(e, e->i32, mask),
                                                   emit_int(e, e->i32, QOPT_WARP - 1)));
    words = emit_with_lane(e, words, i, word);
  }
  return emit_bits_as(e, words, type_of(x));
}

// ---- Memory ----

static MlirValue in_space(qopt_emitter *e, MlirValue address, unsigned space) {
  return qopt_build(&e->b, "llvm.addrspacecast", QOPT_OPERANDS(address),
                    QOPT_RESULT(mlirLLVMPointerTypeGet(e->b.mlir, space)));
}

void emit_shared_memory_declaration(qopt_emitter *in_module) {
  MlirContext mlir = in_module->b.mlir;
  qopt_build_op(
      &in_module->b,
      &(qopt_op_spec){
          "llvm.mlir.global", .num_regions = 1,
          .attrs = {{"sym_name", qopt_string_attr(mlir, shared_symbol)},
                    {"global_type", mlirTypeAttrGet(mlirLLVMArrayTypeGet(in_module->i8, 0))},
                    {"linkage", mlirAttributeParseGet(mlir, qopt_str("#llvm.linkage<external>"))},
                    {"addr_space", mlirIntegerAttrGet(in_module->i32, SHARED_SPACE)},
                    {"alignment", qopt_int_attr(mlir, QOPT_WIDEST_LOAD)}}});
}

MlirValue emit_shared_memory(qopt_emitter *e) {
  MlirAttribute symbol = mlirFlatSymbolRefAttrGet(e->b.mlir, qopt_str(shared_symbol));
  return in_space(e,
                  qopt_build(&e->b, "llvm.mlir.addressof",
                             QOPT_RESULT(mlirLLVMPointerTypeGet(e->b.mlir, SHARED_SPACE)),
                             .attrs = {{"global_name", symbol}}),
                  0);
}

void emit_copy_to_shared(qopt_emitter *e, MlirValue to, MlirValue from) {
  emit_runtime_call(e, "llvm.nvvm.cp.async.cg.shared.global.16", nothing,
                    QOPT_VALUES(in_space(e, to, SHARED_SPACE), in_space(e, from, GLOBAL_SPACE)));
}

void emit_wait_for_copies(qopt_emitter *e) {
  emit_runtime_call(e, "llvm.nvvm.cp.async.wait.all", nothing, NULL, 0);
}

void emit_assertion_failure(qopt_emitter *e, MlirValue message, MlirValue place) {
  // The driver prints the file, line, function and message, in characters of one byte.
  emit_runtime_call(e, "__assertfail", nothing,
                    QOPT_VALUES(message, place, emit_int(e, e->i32, 0), place, emit_i64(e, 1)));
}
