// The qopt dialect. IRDL states which operands and attributes an op has; the relations between
// their shapes are checked by dialect/verify.c, and docs/dialect.md gives the meaning of each op.
// Attributes that may be left out are named in the comments.
irdl.dialect @qopt {
  // ---- Values ----

  // Every element is `value`: a number, or a string that computes one from dynamic sizes.
  irdl.operation @splat {
    %result = irdl.base "!builtin.tensor"
    %value = irdl.any
    irdl.results(result: %result)
    irdl.attributes {"value" = %value}
  }

  // Every element is its own index along `axis`.
  irdl.operation @iota {
    %result = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.integer"
    irdl.results(result: %result)
    irdl.attributes {"axis" = %axis}
  }

  // ---- Elementwise ----

  // Converts between any two formats. Optional units: `saturate`, `wrap_nan`.
  irdl.operation @cast {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(source: %source)
    irdl.results(result: %result)
  }

  // Rereads the same bytes. Between formats of different widths, the last axis changes length.
  irdl.operation @bitcast {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(source: %source)
    irdl.results(result: %result)
  }

  // Replaces what is below `min` or above `max`, both optional. NaN and -0 pass through.
  irdl.operation @clamp {
    %tensor = irdl.base "!builtin.tensor"
    irdl.operands(source: %tensor)
    irdl.results(result: %tensor)
  }

  // ---- Views: the result type gives the new shape ----

  irdl.operation @reshape {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(source: %source)
    irdl.results(result: %result)
  }

  // Each source element fills one `block` of the result.
  irdl.operation @broadcast {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %block = irdl.any
    irdl.operands(source: %source)
    irdl.results(result: %result)
    irdl.attributes {"block" = %block}
  }

  // The result's axis i is the source's axis `permutation[i]`.
  irdl.operation @transpose {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %permutation = irdl.any
    irdl.operands(source: %source)
    irdl.results(result: %result)
    irdl.attributes {"permutation" = %permutation}
  }

  // Along `axis`, element i is the source's `start + i * step`. `step` is optional.
  irdl.operation @slice {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.integer"
    %start = irdl.any
    irdl.operands(source: %source)
    irdl.results(result: %result)
    irdl.attributes {"axis" = %axis, "start" = %start}
  }

  // An argument whose memory has `strides`. Its value is the argument's.
  irdl.operation @strided {
    %tensor = irdl.base "!builtin.tensor"
    %strides = irdl.base "#builtin.array"
    irdl.operands(source: %tensor)
    irdl.results(result: %tensor)
    irdl.attributes {"strides" = %strides}
  }

  // result[..., i, ...] = source[..., indices[..., i, ...], ...] along `axis`.
  irdl.operation @gather {
    %source = irdl.base "!builtin.tensor"
    %indices = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.integer"
    irdl.operands(source: %source, indices: %indices)
    irdl.results(result: %result)
    irdl.attributes {"axis" = %axis}
  }

  // `target` with its slice `indices[i]` along `axis` replaced by slice i of `slices`.
  irdl.operation @scatter {
    %tensor = irdl.base "!builtin.tensor"
    %indices = irdl.base "!builtin.tensor"
    %slices = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.integer"
    irdl.operands(target: %tensor, indices: %indices, slices: %slices)
    irdl.results(result: %tensor)
    irdl.attributes {"axis" = %axis}
  }

  // The same, but each slice is combined with what is there, in the order of the indices. `kind` is
  // sum, max or min.
  irdl.operation @scatter_reduce {
    %tensor = irdl.base "!builtin.tensor"
    %indices = irdl.base "!builtin.tensor"
    %slices = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.integer"
    %kind = irdl.base "#builtin.string"
    irdl.operands(target: %tensor, indices: %indices, slices: %slices)
    irdl.results(result: %tensor)
    irdl.attributes {"axis" = %axis, "kind" = %kind}
  }

  // The indices along `axis` of the smallest elements, in order, for as many as the result has room.
  // With the unit `descending`, of the largest. Equal elements keep their order. NaN is the largest.
  irdl.operation @argsort {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.integer"
    irdl.operands(source: %source)
    irdl.results(result: %result)
    irdl.attributes {"axis" = %axis}
  }

  // ---- Reductions ----

  // Each element is the sum of those up to it along `axis`.
  irdl.operation @cumsum {
    %tensor = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.integer"
    irdl.operands(source: %tensor)
    irdl.results(result: %tensor)
    irdl.attributes {"axis" = %axis}
  }

  // One element for each `block` of the source. `kind` is sum, max, min or absmax.
  irdl.operation @reduce {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %kind = irdl.base "#builtin.string"
    %block = irdl.any
    irdl.operands(source: %source)
    irdl.results(result: %result)
    irdl.attributes {"kind" = %kind, "block" = %block}
  }

  // [..., M, K] x [..., K, N] or [K, N], summed in f32 or i32.
  irdl.operation @matmul {
    %lhs = irdl.base "!builtin.tensor"
    %rhs = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(lhs: %lhs, rhs: %rhs)
    irdl.results(result: %result)
  }

  // ---- Autocast ----

  // Until the matching exit, linears are quantized. Optional: `recipe`, and the unit `disabled`.
  // `step`, an i64, varies the random bits of stochastic rounding.
  irdl.operation @autocast_enter {
    %step = irdl.base "!builtin.tensor"
    irdl.operands(step: optional %step)
  }

  irdl.operation @autocast_exit {}

  // ---- Quantization ----

  // The scale of each block, relative to `tensor_scale` if there is one.
  irdl.operation @scale {
    %source = irdl.base "!builtin.tensor"
    %tensor_scale = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %quantizer = irdl.base "#builtin.dictionary"
    irdl.operands(source: %source, tensor_scale: optional %tensor_scale)
    irdl.results(result: %result)
    irdl.attributes {"quantizer" = %quantizer}
  }

  // Computes in the source's format.
  irdl.operation @quantize {
    %source = irdl.base "!builtin.tensor"
    %scale = irdl.base "!builtin.tensor"
    %zero_point = irdl.base "!builtin.tensor"
    %codes = irdl.base "!builtin.tensor"
    %quantizer = irdl.base "#builtin.dictionary"
    irdl.operands(source: %source, scale: %scale, zero_point: optional %zero_point)
    irdl.results(codes: %codes)
    irdl.attributes {"quantizer" = %quantizer}
  }

  // (codes - zero_point) * scale, computed in the result's format.
  irdl.operation @dequantize {
    %codes = irdl.base "!builtin.tensor"
    %scale = irdl.base "!builtin.tensor"
    %zero_point = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %quantizer = irdl.base "#builtin.dictionary"
    irdl.operands(codes: %codes, scale: %scale, zero_point: optional %zero_point)
    irdl.results(result: %result)
    irdl.attributes {"quantizer" = %quantizer}
  }

  // A dequantize to the format `through`, then a quantize.
  irdl.operation @requantize {
    %codes = irdl.base "!builtin.tensor"
    %from_scale = irdl.base "!builtin.tensor"
    %from_zero_point = irdl.base "!builtin.tensor"
    %to_scale = irdl.base "!builtin.tensor"
    %to_zero_point = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %from = irdl.base "#builtin.dictionary"
    %to = irdl.base "#builtin.dictionary"
    %through = irdl.base "#builtin.string"
    irdl.operands(codes: %codes, from_scale: %from_scale,
                  from_zero_point: optional %from_zero_point,
                  to_scale: %to_scale, to_zero_point: optional %to_zero_point)
    irdl.results(result: %result)
    irdl.attributes {"from" = %from, "to" = %to, "through" = %through}
  }

  // [..., M, K] x [N, K] or [..., N, K], straight from the codes, summed in f32 or i32.
  // An operand with a scale has a quantizer too: `input_quantizer`, `weight_quantizer`.
  irdl.operation @linear {
    %input = irdl.base "!builtin.tensor"
    %input_scale = irdl.base "!builtin.tensor"
    %input_zero_point = irdl.base "!builtin.tensor"
    %weight = irdl.base "!builtin.tensor"
    %weight_scale = irdl.base "!builtin.tensor"
    %weight_zero_point = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(input: %input, input_scale: optional %input_scale,
                  input_zero_point: optional %input_zero_point,
                  weight: %weight, weight_scale: optional %weight_scale,
                  weight_zero_point: optional %weight_zero_point)
    irdl.results(result: %result)
  }

  // [R, K] x [E, N, K] with choices [R, C] gives [R * C, N]: each row times each matrix that it
  // chooses. The other operands are a linear's. With the unit `interleave`, the result takes 32
  // columns from each half of the N in turn. With `unpacked`, even constant weights stay as they are.
  irdl.operation @experts {
    %input = irdl.base "!builtin.tensor"
    %input_scale = irdl.base "!builtin.tensor"
    %input_zero_point = irdl.base "!builtin.tensor"
    %weight = irdl.base "!builtin.tensor"
    %weight_scale = irdl.base "!builtin.tensor"
    %weight_zero_point = irdl.base "!builtin.tensor"
    %choices = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(input: %input, input_scale: optional %input_scale,
                  input_zero_point: optional %input_zero_point,
                  weight: %weight, weight_scale: optional %weight_scale,
                  weight_zero_point: optional %weight_zero_point, choices: %choices)
    irdl.results(result: %result)
  }

  // [N, H, W, C] x [O, KH, KW, C / groups], or the same without H, padded with zeros and summed in
  // f32. The operands are a linear's. The window is `size`, `stride`, `dilation`, `pad_before` and
  // `pad_after`, each with a number for each axis that it slides over. `groups` is optional.
  irdl.operation @conv {
    %input = irdl.base "!builtin.tensor"
    %input_scale = irdl.base "!builtin.tensor"
    %input_zero_point = irdl.base "!builtin.tensor"
    %weight = irdl.base "!builtin.tensor"
    %weight_scale = irdl.base "!builtin.tensor"
    %weight_zero_point = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(input: %input, input_scale: optional %input_scale,
                  input_zero_point: optional %input_zero_point,
                  weight: %weight, weight_scale: optional %weight_scale,
                  weight_zero_point: optional %weight_zero_point)
    irdl.results(result: %result)
  }

  // A conv in f32 over up to three axes. With the unit `transposed`, each element of the input adds a
  // window to the result, and the padding is cut off that. The weights are [O, ..., C / groups].
  irdl.operation @general_conv {
    %input = irdl.base "!builtin.tensor"
    %weight = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(input: %input, weight: %weight)
    irdl.results(result: %result)
  }

  // The sum or max of each window, which is described as a conv's. Padding takes no part.
  irdl.operation @pool {
    %source = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %kind = irdl.base "#builtin.string"
    irdl.operands(source: %source)
    irdl.results(result: %result)
    irdl.attributes {"kind" = %kind}
  }

  // softmax(scale * query key^T + mask) value, in f32. [B, H, M, D], [B, G, N, D], [B, G, N, E] and
  // [B, H, M, N] give [B, M, H, E]. Optional units: `causal`, `nan_if_hidden`.
  irdl.operation @attention {
    %query = irdl.base "!builtin.tensor"
    %key = irdl.base "!builtin.tensor"
    %value = irdl.base "!builtin.tensor"
    %number = irdl.base "!builtin.tensor"
    %mask = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    %scale = irdl.base "#builtin.float"
    irdl.operands(query: %query,
                  key: %key, key_scale: optional %number, key_zero_point: optional %number,
                  value: %value, value_scale: optional %number, value_zero_point: optional %number,
                  mask: optional %mask)
    irdl.results(result: %result)
    irdl.attributes {"scale" = %scale}
  }

  // Sums the table's rows `indices[offsets[i] : offsets[i + 1]]` in f32, straight from the codes.
  // Optional: `quantizer`, `padding_index`, and the units `mean` and `has_last_offset`.
  irdl.operation @embedding_bag {
    %table = irdl.base "!builtin.tensor"
    %scale = irdl.base "!builtin.tensor"
    %zero_point = irdl.base "!builtin.tensor"
    %indices = irdl.base "!builtin.tensor"
    %offsets = irdl.base "!builtin.tensor"
    %weights = irdl.base "!builtin.tensor"
    %result = irdl.base "!builtin.tensor"
    irdl.operands(table: %table, scale: optional %scale, zero_point: optional %zero_point,
                  indices: %indices, offsets: %offsets, weights: optional %weights)
    irdl.results(result: %result)
  }

  // ---- Lowering ----

  // Runs the ops between it and the next launch. See lowering/plan/launches.h.
  // Optional: `tasks`, `scratch` and `result`.
  irdl.operation @launch {
    %name = irdl.base "#builtin.string"
    %kind = irdl.base "#builtin.string"
    %impl = irdl.base "#builtin.string"
    %ops = irdl.base "#builtin.array"
    %reads = irdl.base "#builtin.array"
    %writes = irdl.base "#builtin.array"
    irdl.attributes {"name" = %name, "kind" = %kind, "impl" = %impl, "ops" = %ops,
                     "reads" = %reads, "writes" = %writes}
  }
}
