// Needs: ptx.cuh
// Arithmetic that many kernels share. The compiler fuses no multiply with an add, so that every
// variant of a kernel rounds alike: write fmaf where speed matters.

constexpr float LOG2_E = 1.44269504f;
constexpr float HALF_MAX = 65504.0f;

// What changes between replays of a graph.
struct Step {
  int first_row;
  int position;
  int tokens[1];
};

struct Norm {
  const float* weight;  // Null for no norm.
  float epsilon;

  INLINE float factor(float squares, int width) const {
    return weight ? rsqrtf(squares / width + epsilon) : 1.0f;
  }
};

INLINE int lane_index() { return threadIdx.x % 32; }
INLINE int warp_index() { return threadIdx.x / 32; }

// The same, in a form from which the compiler sees that the lanes will stay together.
INLINE u32 uniform_warp_index() { return __shfl_sync(~0u, warp_index(), 0); }

// Tensor cores see a warp as eight quads of four lanes.
INLINE int quad_index() { return threadIdx.x % 32 / 4; }
INLINE int lane_in_quad() { return threadIdx.x % 4; }

INLINE void begin_kernel() {
  let_next_kernel_start();
  wait_for_earlier_kernels();
}

// Over the lanes whose numbers differ only in the bits from FIRST up to, not including, END.
template <int END = 32, int FIRST = 1, class T>
INLINE T lanes_sum(T value) {
  UNROLL for (int bit = FIRST; bit < END; bit *= 2) value += __shfl_xor_sync(~0u, value, bit);
  return value;
}

INLINE float2 quad_sum(float2 pair) {
  return make_float2(lanes_sum<4>(pair.x), lanes_sum<4>(pair.y));
}

template <int END = 32, int FIRST = 1>
INLINE float lanes_max(float value) {
  UNROLL for (int bit = FIRST; bit < END; bit *= 2)
    value = fmaxf(value, __shfl_xor_sync(~0u, value, bit));
  return value;
}

// Takes one value from each warp, and gives lane i that of warp i, or 0.
INLINE float exchange_between_warps(float value) {
  __shared__ float values[32];
  __syncthreads();
  if (lane_index() == 0) values[warp_index()] = value;
  __syncthreads();
  return lane_index() < blockDim.x / 32 ? values[lane_index()] : 0.0f;
}

INLINE float block_sum(float value) { return lanes_sum(exchange_between_warps(lanes_sum(value))); }

INLINE float block_max(float magnitude) {
  return lanes_max(exchange_between_warps(lanes_max(magnitude)));
}

// Four floats of a row, from a multiple of four. Those past its end are zeros.
template <int WIDTH>
INLINE void load_four(float* to, const float* row, int column) {
  if constexpr (WIDTH % 4 == 0) {
    const float4 four = column < WIDTH ? *(const float4*)(row + column) : make_float4(0, 0, 0, 0);
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
  } else {
    UNROLL for (int i = 0; i < 4; i++) to[i] = column + i < WIDTH ? row[column + i] : 0.0f;
  }
}

INLINE float half_of(u32 pair, int which) {
  return which ? unpack_halves(pair).y : unpack_halves(pair).x;
}

#if LEVEL >= 75
// (byte - zero) · scale + offset, for four unsigned bytes. Under 0x64, a byte reads as the half
// 1024 + byte.
INLINE uint2 bytes_to_halves(u32 bytes, u32 zero, u32 scale, u32 offset) {
  const u32 zeros = (0x6400 + zero) * 0x10001;
  return make_uint2(rescale_halves(__byte_perm(bytes, 0x64646464, 0x4140), zeros, scale, offset),
                    rescale_halves(__byte_perm(bytes, 0x64646464, 0x4342), zeros, scale, offset));
}
#endif

// What to divide by so that `largest` becomes `limit`. It is never too small to invert.
INLINE float range_unit(float largest, float limit) {
  return fmaxf(largest * (1.0f / limit), 1e-36f);
}

INLINE float2 scaled(float2 pair, float by) { return make_float2(pair.x * by, pair.y * by); }
INLINE float clamp(float x, float limit) { return x > limit ? limit : x < -limit ? -limit : x; }
INLINE float sigmoid(float x) { return __fdividef(1.0f, 1.0f + fast_exp2(-LOG2_E * x)); }
INLINE float softcap(float x, float cap) { return cap * tanhf(x * (1.0f / cap)); }

// Integers in the order of the floats, so that even NaNs get distinct ranks.
INLINE int sort_key(float score) {
  const int pattern = __float_as_int(score + 0.0f);
  return pattern < 0 ? pattern ^ 0x7fffffff : pattern;
}

enum Activation { SILU, GELU, SIGMOID, CLAMPED_SILU };

INLINE float activate(int activation, float gate, float x) {
  switch (activation) {
    case SILU:
      return gate * sigmoid(gate) * x;
    case GELU:
      return gate * sigmoid(1.59576912f * (gate + 0.044715f * gate * gate * gate)) * x;
    case SIGMOID:
      return sigmoid(gate) * x;
    default:
      gate = gate > 7.0f ? 7.0f : gate;
      return gate * sigmoid(1.702f * gate) * (clamp(x, 7.0f) + 1.0f);
  }
}
