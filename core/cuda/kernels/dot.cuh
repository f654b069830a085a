// Needs: input.cuh
// A lane's group of weights times the same columns of a token, added to the lane's sum.

// Scales the integer dot products of the group's halves. Their total will do if RUN is 32.
template <class Type>
INLINE float add_scaled(float sum, const Group& weights, const ByteGroup& x, int low, int high) {
  constexpr bool SHIFTED = Type::HAS_OFFSET || Type::ZERO != 0;
  if constexpr (Type::RUN == 32) {
    const float2 totals = *(const float2*)&x.scale;
    sum = fmaf(weights.scale[0] * totals.x, (float)(low + high), sum);
    return SHIFTED ? fmaf(full_offset<Type>(weights, 0), totals.y, sum) : sum;
  } else {
    const float4 totals = *(const float4*)&x.scale;
    sum = fmaf(fmaf(weights.scale[0], (float)low, weights.scale[1] * high), totals.x, sum);
    if (!SHIFTED) return sum;
    sum = fmaf(full_offset<Type>(weights, 0), totals.z, sum);
    return fmaf(full_offset<Type>(weights, 1), totals.w, sum);
  }
}

template <class Type>
INLINE float add_dot(float sum, const Group& weights, const ByteGroup& x) {
  int dots[2] = {};
  UNROLL for (int run = 0; run < 2; run++) {
    const uint4 codes = *(const uint4*)(x.codes + 4 * run);
    const u32* w = weights.codes + 4 * run;
    int& dot = dots[Type::RUN == 16 ? run : 0];
    dot = dot_bytes(w[1], codes.y, dot_bytes(w[0], codes.x, dot));
    dot = dot_bytes(w[3], codes.w, dot_bytes(w[2], codes.z, dot));
  }
  return add_scaled<Type>(sum, weights, x, dots[0], dots[1]);
}

// Unquantized weights meet unquantized activations, of which load(to, i) gives four.
template <class Load>
INLINE float add_float_dot(float sum, const FloatGroup& weights, Load load) {
  float parts[4] = {};
  UNROLL for (int i = 0; i < 32; i += 4) {
    float x[4];
    load(x, i);
    UNROLL for (int j = 0; j < 4; j++) parts[j] = fmaf(weights.weights[i + j], x[j], parts[j]);
  }
  return sum + ((parts[0] + parts[1]) + (parts[2] + parts[3]));
}

#if LEVEL >= 80
// add_dot for two bands and two tokens at once, with the same bits. A tensor core adds up a whole
// quad, whose lanes have different scales. So columns 2t and 2t + 1 of its second operand hold
// the two tokens where they meet lane t's weights and zeros elsewhere, and lane t receives them.
template <class First, class Second>
INLINE void add_four_dots(float2* sums, const Group& first, const Group& second,
                          const ByteGroup* one, const ByteGroup* other) {
  constexpr bool TWO_RUNS = First::RUN == 16 || Second::RUN == 16;
  const bool supplies = quad_index() / 2 == lane_in_quad();
  const u32* supplied = (quad_index() % 2 ? other : one)->codes;
  int dots[2][4] = {};
  UNROLL for (int run = 0; run < 2; run++) {
    const uint4 x = supplies ? *(const uint4*)(supplied + 4 * run) : make_uint4(0, 0, 0, 0);
    UNROLL for (int i = 0; i < 2; i++) {
      const int j = 4 * run + 2 * i;
      const u32 a[4] = {first.codes[j], second.codes[j], first.codes[j + 1], second.codes[j + 1]};
      mma_bytes(dots[TWO_RUNS ? run : 0], a, i ? x.z : x.x, i ? x.w : x.y);
    }
  }
  UNROLL for (int i = 0; i < 2; i++) {
    const ByteGroup& x = i ? *other : *one;
    sums[i].x = add_scaled<First>(sums[i].x, first, x, dots[0][i], dots[1][i]);
    sums[i].y = add_scaled<Second>(sums[i].y, second, x, dots[0][2 + i], dots[1][2 + i]);
  }
}
#endif
