#include "test/fuzz/generator.h"

#include <math.h>
#include <stdlib.h>

// ---- Chance ----

/// SplitMix64.
static uint64_t next_bits(generator *g) {
  uint64_t z = g->state += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

int64_t below(generator *g, int64_t count) {
  return count > 1 ? (int64_t)(next_bits(g) % (uint64_t)count) : 0;
}

/// From -1 to 1.
static double fraction(generator *g) {
  return (double)(int64_t)next_bits(g) * 0x1p-63;
}

qopt_format any_format(generator *g) {
  return (qopt_format)(1 + below(g, QOPT_FORMAT_COUNT - 1));
}

qopt_format any_float(generator *g) {
  return one_in(g, 16)
             ? QOPT_F64
             : ONE_OF(g, qopt_format, QOPT_F32, QOPT_F32, QOPT_F32, QOPT_BF16, QOPT_BF16, QOPT_F16);
}

qopt_format any_integer(generator *g) {
  return ONE_OF(g, qopt_format, QOPT_I32, QOPT_I32, QOPT_I32, QOPT_I64, QOPT_I16, QOPT_I8);
}

static double rounded(qopt_format format, double x) {
  return qopt_format_decode(format, qopt_format_encode(format, x, false));
}

static double wild_number(generator *g, qopt_format format) {
  const qopt_format_info *info = qopt_format_describe(format);
  double sign = one_in(g, 2) ? -1 : 1;
  if (one_in(g, 3))
    return ldexp(fraction(g), (int)below(g, 280) - 150);
  if (one_in(g, 4)) // Next to a power of two, where logarithms round.
    return ldexp(1 + sign * (double)below(g, 4) * 0x1p-23, (int)below(g, 60) - 30);
  double tiny = ldexp(1, 1 - info->bias - info->mantissa_bits);
  return sign * ONE_OF(g, double, 0, INFINITY, NAN, tiny, 77 * tiny, info->max, 448, 464, 57344);
}

/// Ties are multiples of a small power of two.
static double tame_number(generator *g) {
  return one_in(g, 4) ? ldexp((double)below(g, 65) - 32, -(int)below(g, 5)) : 4 * fraction(g);
}

double any_number(generator *g, qopt_format format) {
  if (!qopt_format_is_float(format))
    return rounded(format, ONE_OF(g, double, 0, 1, 2, 3, 4, 7, 15, 23, 31, 127, -1, -8, -128));
  double x = g->is_wild && one_in(g, 8) ? wild_number(g, format)
             : one_in(g, 2)             ? ONE_OF(g, double, 0, 1, -1, 2, 0.5, 6, 127, 448)
                                        : tame_number(g);
  return rounded(format, x);
}

// ---- Shapes ----

int64_t actual(const generator *g, qopt_dim dim) {
  return graph_length(&g->graph, dim);
}

static int64_t static_length(generator *g, int64_t most) {
  if (one_in(g, 60))
    return 0;
  int64_t length = one_in(g, 2) ? 1 + below(g, 8) : INT64_C(4) << below(g, most > 4096 ? 13 : 7);
  if (length > 8)
    length = ONE_OF(g, int64_t, length, length, length, length, length + 1, length - 1,
                    length * 3 / 2, 1 + below(g, length));
  return length <= most ? length : 1 + below(g, most < 8 ? most : 8);
}

/// A size needs an argument that gives it.
static qopt_dim named_size(generator *g, int64_t most) {
  qopt_sizes *sizes = &g->graph.sizes;
  if (sizes->count == 3 || (sizes->count > 0 && one_in(g, 2)))
    return sizes->names[below(g, sizes->count)];
  qopt_dim name = qopt_dim_parse(g->b->mlir, (const char *[]){"m", "n", "k"}[sizes->count]);
  g->graph.size_values[sizes->count] = static_length(g, most);
  sizes->names[sizes->count++] = name;
  new_argument(g, QOPT_I8, (qopt_shape){1, {name}}, (contents){NUMBERS});
  return name;
}

qopt_dim any_length(generator *g, int64_t most) {
  if (g->is_dynamic && one_in(g, 3)) {
    qopt_dim length = named_size(g, most);
    length = qopt_dim_mul(length, ONE_OF(g, int64_t, 1, 1, 1, 1, 2, 32));
    length = qopt_dim_add(length, one_in(g, 8));
    if (actual(g, length) <= most)
      return length;
  }
  return static_length(g, most);
}

qopt_shape any_shape(generator *g, int rank) {
  qopt_shape shape = {rank};
  int64_t room = g->largest;
  for (int axis = rank - 1; axis >= 0; axis--) {
    shape.dims[axis] = any_length(g, room);
    room /= actual(g, shape.dims[axis]) ? actual(g, shape.dims[axis]) : 1;
  }
  return shape;
}

qopt_block any_block(generator *g, qopt_shape shape) {
  qopt_block block = qopt_whole_tensor(shape.rank);
  if (shape.rank == 0 || one_in(g, 6))
    return block;
  int along = one_in(g, 4) ? (int)below(g, shape.rank) : shape.rank - 1;
  bool has_tiles = one_in(g, 5);
  for (int axis = 0; axis < shape.rank; axis++)
    block.size[axis] = axis == along || (has_tiles && one_in(g, 2))
                           ? ONE_OF(g, int64_t, 0, 0, 0, 0, 2, 3, 4, 8, 16, 16, 32, 32, 64, 128)
                           : 1;
  return qopt_block_canonical(block, shape);
}

// ---- Values ----

static uint64_t any_code(generator *g, qopt_format format, bool is_wild, double magnitude) {
  if (format == QOPT_BOOL)
    return below(g, 2);
  if (qopt_format_is_float(format) && qopt_format_bits(format) > 8)
    return qopt_format_encode(format, is_wild ? wild_number(g, format) : magnitude * tame_number(g),
                              false);
  if (qopt_format_bits(format) > 8)
    return is_wild
               ? ONE_OF(g, uint64_t, next_bits(g), UINT64_C(1) << (qopt_format_bits(format) - 1))
               : (uint64_t)(below(g, 80) - 40);
  uint64_t code;
  do
    code = below(g, 1 << qopt_format_bits(format));
  while (!is_wild && !(fabs(qopt_format_decode(format, code)) < 1000));
  return code;
}

/// Positive and normal, as a scale that is given must be.
static double any_scale(generator *g, qopt_format format) {
  double scale = ldexp(one_in(g, 3) ? 1 : 1.5 + fraction(g) / 2, (int)below(g, 8) - 6);
  return fmax(rounded(format, scale), 0x1p-6);
}

static void fill(generator *g, qopt_array array, contents holds) {
  int64_t rarity = g->is_wild && holds.kind == NUMBERS ? ONE_OF(g, int64_t, 2, 16, 200) : 0,
          offset = 0;
  int64_t zeros = one_in(g, 6) ? below(g, array.count) : array.count; // A run, for whole blocks.
  double magnitude = ONE_OF(g, double, 1, 1, 1, 100, 1e-3);
  for (int64_t i = 0; i < array.count; i++) {
    uint64_t code = 0;
    if (holds.kind == SCALES)
      code = qopt_format_encode(array.format, any_scale(g, array.format), false);
    else if (holds.kind == INDICES)
      code = below(g, holds.limit);
    else if (holds.kind == OFFSETS)
      code = offset +=
          i ? below(g, (holds.limit - offset + 3) / 2) % (holds.limit - offset + 1) : 0;
    else if (i < zeros || i > zeros + 130)
      code = any_code(g, array.format, rarity && below(g, rarity) == 0, magnitude);
    qopt_code_store(array.format, array.data, i, code);
  }
}

MlirValue new_argument(generator *g, qopt_format format, qopt_shape shape, contents holds) {
  MlirValue argument =
      qopt_function_add_argument(g->b, qopt_tensor_type(g->b->mlir, format, shape), NULL);
  qopt_array array = graph_allocate(&g->graph, argument);
  fill(g, array, holds);
  arrput(g->graph.inputs, array.data);
  return argument;
}

MlirValue new_constant(generator *g, qopt_format format, qopt_shape shape, contents holds) {
  qopt_dim count = qopt_shape_count(shape);
  if (!qopt_dim_is_static(count) || count == 0)
    return new_argument(g, format, shape, holds);
  void *data = qopt_context_own(g->b->context, calloc(qopt_format_bytes(format, count), 1), free);
  fill(g, (qopt_array){format, shape, count, data}, holds);
  return qopt_constant(g->b, format, shape, data, "data");
}

MlirValue new_data(generator *g, qopt_format format, qopt_shape shape, contents holds) {
  if (holds.kind <= ZERO_POINTS && one_in(g, 4))
    return qopt_splat(g->b, format, shape,
                      holds.kind == SCALES ? any_scale(g, format) : any_number(g, format));
  return (one_in(g, 3) ? new_constant : new_argument)(g, format, shape, holds);
}

MlirValue offer(generator *g, MlirValue value) {
  if (actual(g, qopt_count_of(value)) <= 8 * g->largest)
    arrput(g->values, value);
  return value;
}

static MlirValue new_input(generator *g, qopt_format format, int rank) {
  qopt_shape shape = any_shape(g, rank);
  MlirValue argument = new_argument(g, format, shape, (contents){NUMBERS});
  if (rank < 2 || qopt_format_bits(format) < 8 || !one_in(g, 8))
    return offer(g, argument);
  // The caller's memory holds it with the axes in another order.
  qopt_permutation order = qopt_swap_axes(rank, (int)below(g, rank - 1), rank - 1);
  qopt_dim strides[QOPT_MAX_RANK], stride = 1;
  for (int i = rank - 1; i >= 0; i--) {
    strides[order.from[i]] = stride;
    stride = qopt_dim_mul(stride, shape.dims[order.from[i]]);
  }
  return offer(g, qopt_strided(g->b, argument, strides));
}

MlirValue pick(generator *g) {
  ptrdiff_t count = arrlen(g->values);
  if (count == 0 || one_in(g, 25)) {
    qopt_format format = one_in(g, 4) ? any_format(g) : any_float(g);
    return new_input(g, format, ONE_OF(g, int, 0, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 4));
  }
  return g->values[one_in(g, 3) ? below(g, count) : count - 1];
}

MlirValue pick_float_of_rank(generator *g, int rank) {
  MlirValue x = pick(g);
  if (qopt_shape_of(x).rank < rank)
    return new_input(g, any_float(g), rank);
  qopt_format format = qopt_format_of(x);
  bool suits = qopt_format_is_float(format) && qopt_format_is_arithmetic(format);
  return suits ? x : qopt_cast(g->b, x, any_float(g));
}

MlirValue pick_float(generator *g) {
  return pick_float_of_rank(g, 0);
}

MlirValue partner(generator *g, qopt_format format, qopt_shape shape) {
  ptrdiff_t count = one_in(g, 3) ? 0 : arrlen(g->values), start = below(g, count);
  for (ptrdiff_t i = 0; i < count; i++) {
    MlirValue earlier = g->values[(start + i) % count];
    if (qopt_count_of(earlier) == qopt_shape_count(shape))
      return qopt_cast(g->b, qopt_reshape(g->b, earlier, shape), format);
  }
  if (one_in(g, 2))
    return new_data(g, format, shape, (contents){NUMBERS});
  qopt_block block = any_block(g, shape);
  MlirValue source = new_data(g, format, qopt_blocks_in(shape, block), (contents){NUMBERS});
  return qopt_broadcast_blocks(g->b, source, shape, block);
}

// ---- The graph ----

static void take_step(generator *g, const step *steps) {
  int total = 0;
  for (const step *s = steps; s->weight; s++)
    total += s->weight;
  for (int64_t left = below(g, total); left >= steps->weight; steps++)
    left -= steps->weight;
  MlirValue result = steps->build(g);
  if (qopt_present(result))
    offer(g, result);
}

/// An argument of the value's type that no earlier result updates, or -1.
static int argument_to_update(generator *g, MlirValue value, const qopt_function_result *results) {
  for (int i = 0; i < arrlen(g->graph.inputs); i++) {
    MlirValue argument = mlirBlockGetArgument(g->b->block, i);
    bool is_free = mlirTypeEqual(mlirValueGetType(argument), mlirValueGetType(value)) &&
                   qopt_kind(qopt_only_user(argument)) != QOPT_OP_STRIDED;
    for (ptrdiff_t k = 0; k < arrlen(results); k++)
      is_free &= results[k].updates != i;
    if (is_free && one_in(g, 4))
      return i;
  }
  return -1;
}

/// Returns whatever nothing uses, and now and then something that is used.
static void finish(generator *g) {
  qopt_function_result *results = NULL;
  for (ptrdiff_t i = 0; i < arrlen(g->values); i++) {
    MlirValue value = g->values[i];
    for (int n = !qopt_present(mlirValueGetFirstUse(value)) + one_in(g, 12); n > 0; n--) {
      qopt_function_result result = {value, NULL, argument_to_update(g, value, results)};
      arrput(results, result);
    }
  }
  qopt_function_finish(g->b, results, (int)arrlen(results));
  arrfree(results);
}

/// Each graph leans towards one family, so that long chains of every kind occur.
static void grow(generator *g) {
  const step *families[] = {math_steps, view_steps, quantizer_steps, product_steps};
  const step *favourite = families[below(g, QOPT_COUNT(families))];
  if (one_in(g, 8))
    take_step(g, layer_steps);
  for (int64_t left = 1 + below(g, favourite == product_steps ? 4 : 12); left > 0; left--)
    take_step(g, one_in(g, 2) ? favourite : families[ONE_OF(g, int, 0, 0, 0, 1, 1, 1, 2, 2, 3)]);
  if (one_in(g, 16))
    take_step(g, layer_steps);
}

static void grow_for_gpu(generator *g) {
  const step *families[] = {math_steps, view_steps, quantizer_steps};
  const step *favourite = families[below(g, QOPT_COUNT(families))];
  bool has_tiles = one_in(g, 4);
  if (has_tiles)
    take_step(g, tile_steps);
  for (int64_t left = has_tiles ? below(g, 3) : 1 + below(g, 12); left > 0; left--)
    take_step(g, one_in(g, 2) ? favourite : families[below(g, QOPT_COUNT(families))]);
}

graph graph_generate(uint64_t seed, const char *gpu) {
  generator state = {.graph.gpu = gpu, .state = seed * 0xD1342543DE82EF95}, *g = &state;
  static MlirContext mlir; // Loading the dialects takes longer than making a graph.
  if (!qopt_present(mlir))
    mlir = mlirContextCreateWithThreading(false);
  qopt_isa isa;
  if (qopt_context_create(mlir, &g->graph.context) != QOPT_OK ||
      qopt_isa_current(&isa) != QOPT_OK) {
    fprintf(stderr, "qopt-fuzz: %s\n", qopt_last_error());
    exit(EXIT_FAILURE);
  }
  qopt_isa lower = own_levels[below(g, QOPT_COUNT(own_levels))];
  g->graph.cpu = one_in(g, 4) && qopt_isa_includes(isa, lower) ? lower : isa;
  g->graph.threads = 1 + (int)below(g, 4);
  g->largest = one_in(g, 25) ? 1 << 17 : ONE_OF(g, int64_t, 64, 512, 2048, 8192);
  g->is_dynamic = one_in(g, 3);
  g->is_wild = one_in(g, 3);

  MlirLocation loc = mlirLocationUnknownGet(g->graph.context->mlir);
  g->graph.module = mlirModuleGetOperation(qopt_module_create_empty(g->graph.context, loc));
  qopt_builder in_module = qopt_builder_at_end(g->graph.context, qopt_body(g->graph.module), loc);
  qopt_builder body = qopt_function_begin(&in_module, "main");
  g->b = &body;
  (gpu ? grow_for_gpu : grow)(g);
  finish(g);
  arrfree(g->values);
  return g->graph;
}
