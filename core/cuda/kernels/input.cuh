// Needs: matrix.cuh
// The activations that a product reads, and their 8-bit form. Given: COLUMNS.

constexpr int CHUNKS = ceil_div(COLUMNS, CHUNK);

// A norm's weights are applied to the input, and its factor to the product's result.
struct Input {
  const float* x;
  Norm norm;
  u8* converted;   // Where a kernel of convert.cu leaves the rows,
  float* factors;  // and what their products must be multiplied by.

  // Reads four weighted values, and adds the squares of the plain ones to `squares`.
  INLINE void load(float* to, int row, int column, float& squares) const {
    load_four<COLUMNS>(to, x + (u64)row * COLUMNS, column);
    if (!norm.weight) return;
    float weights[4];
    load_four<COLUMNS>(weights, norm.weight, column);
    UNROLL for (int i = 0; i < 4; i++) {
      squares = fmaf(to[i], to[i], squares);
      to[i] *= weights[i];
    }
  }
};

// 32 activations. A chunk lists the first groups of its four quarters, then the second ones.
struct __align__(16) ByteGroup {
  u32 codes[8];
  float scale;
  float sum;  // scale · the sum of the codes
  float run_sums[2];
};

// The same for unquantized weights, padded so that a quad's groups fall in different banks.
struct __align__(16) PlainGroup {
  float values[32 + 4];
};

constexpr int GROUPS_IN_ROW = 8 * CHUNKS;

// One lane's eight values of a chunk, which a warp converts together.
struct ChunkConverter {
  float values[8];
  float squares;

  INLINE void load(const Input& input, int row, int chunk) {
    squares = 0;
    UNROLL for (int i = 0; i < 8; i += 4)
      input.load(values + i, row, chunk * CHUNK + 8 * lane_index() + i, squares);
  }

  INLINE void store_squares(float* total) const {
    const float sum = lanes_sum(squares);
    if (lane_index() == 0) *total = sum;
  }

  INLINE void store_groups(PlainGroup* groups) const {
    float4* to =
        (float4*)groups[quad_index() % 2 * 4 + quad_index() / 2].values + 2 * lane_in_quad();
    to[0] = make_float4(values[0], values[1], values[2], values[3]);
    to[1] = make_float4(values[4], values[5], values[6], values[7]);
  }

  INLINE void store_groups(ByteGroup* groups, int second_groups_at = 4) const {
    float largest = 0, poison = 0;
    UNROLL for (int i = 0; i < 8; i++) {
      largest = fmaxf(largest, fabsf(values[i]));
      poison = fmaf(values[i], 0.0f, poison);
    }
    const float scale = range_unit(lanes_max<4>(largest), 127.0f);
    const float inverse = __fdividef(1.0f, scale);
    u32 words[2];
    UNROLL for (int w = 0; w < 2; w++) {
      // Adding 1.5 · 2²³ leaves the nearest integer in a float's low bits.
      u32 codes[4];
      UNROLL for (int i = 0; i < 4; i++)
        codes[i] = __float_as_uint(fmaf(values[4 * w + i], inverse, 12582912.0f));
      words[w] = __byte_perm(__byte_perm(codes[0], codes[1], 0x40),
                             __byte_perm(codes[2], codes[3], 0x40), 0x5410);
    }
    // Codes cannot hold an infinity or a NaN, so the sums carry it to the scale.
    const float own = dot_bytes(words[0], 0x01010101, dot_bytes(words[1], 0x01010101, 0)) + poison;
    const float first_run = lanes_sum<2>(own), second_run = __shfl_xor_sync(~0u, first_run, 2);
    const float sum = first_run + second_run;

    ByteGroup& group = groups[quad_index() % 2 * second_groups_at + quad_index() / 2];
    *(uint2*)(group.codes + 2 * lane_in_quad()) = make_uint2(words[0], words[1]);
    if (lane_in_quad() == 0)
      *(float4*)&group.scale =
          make_float4(fmaf(sum, 0.0f, scale), scale * sum, scale * first_run, scale * second_run);
  }
};

INLINE float norm_factor(const Norm& norm, const float* chunk_squares) {
  if (!norm.weight) return 1.0f;
  float squares = 0;
  for (int chunk = 0; chunk < CHUNKS; chunk++) squares += chunk_squares[chunk];
  return norm.factor(squares, COLUMNS);
}
