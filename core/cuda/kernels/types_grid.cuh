// Needs: matrix.cuh
// Types that pick four or eight weights at a time from a grid. A grid is generated from the gguf
// package, a byte for each weight, and only for the types in use.

// Scattered reads are several times faster from shared memory. Kernels call this as LOAD_GRIDS().
template <int WORDS>
INLINE void load_grid(u32 (&grid)[WORDS], const u32* stored) {
  for (int i = threadIdx.x; i < WORDS / 4; i += blockDim.x)
    ((uint4*)grid)[i] = ((const uint4*)stored)[i];
  __syncthreads();
}

// Negates byte i, which is not zero, if bit i of `signs` is set.
INLINE u32 apply_signs(u32 bytes, u32 signs) {
  const u32 ones = (signs & 15) * 0x00204081 & 0x01010101;
  return (bytes ^ ones * 255) + ones;
}

// The eighth sign makes the number of negatives even.
INLINE u32 complete_signs(u32 seven) { return seven | __popc(seven) << 7; }

INLINE uint2 grid_entry(const u32* grid, int index) { return ((const uint2*)grid)[index]; }

INLINE void set_eight(Group& group, int i, uint2 magnitudes, u32 signs) {
  group.codes[2 * i] = apply_signs(magnitudes.x, signs);
  group.codes[2 * i + 1] = apply_signs(magnitudes.y, signs >> 4);
}

// The block starts with its scale, which is kept as a float in the last shared word.
template <int OWN, int SHARED>
struct GridFormat : Format<OWN, SHARED> {
  static constexpr bool SIGNED = true;
  using Piece = typename Format<OWN, SHARED>::Piece;

  // Starts a piece with its share of the block's first array.
  static INLINE Piece begin(const u8* block, int quarter, int words) {
    Piece piece = {};
    read_words(piece.own, block + 2 + 4 * words * quarter, words);
    piece.shared[SHARED - 1] = read_half_as_float(block);
    return piece;
  }

  static INLINE float odd_scale(const Piece& piece, int code, float unit) {
    return __uint_as_float(piece.shared[SHARED - 1]) * unit * (2 * code + 1);
  }
};

#ifdef IQ2_XXS_GRID
struct IQ2_XXS : GridFormat<4, 1> {
  static INLINE Piece pack(const u8* block, int quarter) { return begin(block, quarter, 4); }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = {};
    const u32 indices = piece.own[2 * half], rest = piece.own[2 * half + 1];
    UNROLL for (int i = 0; i < 4; i++)
      set_eight(group, i, grid_entry(IQ2_XXS_GRID, bits(indices, 8 * i, 8)),
                complete_signs(bits(rest, 7 * i, 7)));
    group.scale[0] = odd_scale(piece, rest >> 28, 0.125f);
    return group;
  }
};
#endif

#ifdef IQ2_XS_GRID
struct IQ2_XS : GridFormat<4, 3> {
  static constexpr int RUN = 16;

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = begin(block, quarter, 4);
    read_words(piece.shared, block + 66, 2);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = {};
    UNROLL for (int i = 0; i < 4; i++) {
      const u32 entry = piece.own[2 * half + i / 2] >> i % 2 * 16;
      set_eight(group, i, grid_entry(IQ2_XS_GRID, bits(entry, 0, 9)),
                complete_signs(bits(entry, 9, 7)));
    }
    UNROLL for (int run = 0; run < 2; run++)
      group.scale[run] =
          odd_scale(piece, bits(own_u16(piece.shared), 8 * half + 4 * run, 4), 0.125f);
    return group;
  }
};
#endif

#ifdef IQ2_S_GRID
struct IQ2_S : GridFormat<5, 1> {
  static constexpr int RUN = 16;

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = begin(block, quarter, 2);
    read_words(piece.own + 2, block + 34 + 8 * quarter, 2);
    piece.own[4] = read_u16(block + 66 + 2 * quarter) | read_u16(block + 74 + 2 * quarter) << 16;
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = {};
    const u32 highs_and_scales = piece.own[4] >> 8 * half;
    UNROLL for (int i = 0; i < 4; i++) {
      const int index = bits(piece.own[half], 8 * i, 8) | bits(highs_and_scales, 2 * i, 2) << 8;
      set_eight(group, i, grid_entry(IQ2_S_GRID, index), piece.own[2 + half] >> 8 * i);
    }
    UNROLL for (int run = 0; run < 2; run++)
      group.scale[run] = odd_scale(piece, bits(highs_and_scales, 16 + 4 * run, 4), 0.125f);
    return group;
  }
};
#endif

#ifdef IQ3_XXS_GRID
struct IQ3_XXS : GridFormat<6, 1> {
  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = begin(block, quarter, 4);
    read_words(piece.own + 4, block + 66 + 8 * quarter, 2);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = {};
    const u32 rest = piece.own[4 + half];
    UNROLL for (int j = 0; j < 8; j++) {
      const int index = bits(piece.own[2 * half + j / 4], j % 4 * 8, 8);
      const u32 signs = complete_signs(bits(rest, j / 2 * 7, 7)) >> j % 2 * 4;
      group.codes[j] = apply_signs(IQ3_XXS_GRID[index], signs);
    }
    group.scale[0] = odd_scale(piece, rest >> 28, 0.25f);
    return group;
  }
};
#endif

#ifdef IQ3_S_GRID
struct IQ3_S : GridFormat<6, 4> {
  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = begin(block, quarter, 4);
    read_words(piece.own + 4, block + 74 + 8 * quarter, 2);
    read_words(piece.shared, block + 66, 2);
    piece.shared[2] = read_u32(block + 106);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = {};
    const u32 highs = own_u16(piece.shared) >> 8 * half;
    UNROLL for (int j = 0; j < 8; j++) {
      const int index = bits(piece.own[2 * half + j / 4], j % 4 * 8, 8) | bits(highs, j, 1) << 8;
      group.codes[j] = apply_signs(IQ3_S_GRID[index], piece.own[4 + half] >> 4 * j);
    }
    group.scale[0] = odd_scale(piece, bits(piece.shared[2], 8 * lane_in_quad() + 4 * half, 4), 1);
    return group;
  }
};
#endif

// A weight is -1, 0 or 1, moved up or down by an eighth. The grid holds those plus one, so in
// eighths the code is 8 · entry + 2 or 8 · entry, and stands for 9 less.
#ifdef IQ1_GRID
INLINE void set_ternary_eight(Group& group, int i, int index, bool down) {
  const uint2 entry = grid_entry(IQ1_GRID, index);
  const u32 shift = down ? 0 : 0x02020202;
  group.codes[2 * i] = 8 * entry.x + shift;
  group.codes[2 * i + 1] = 8 * entry.y + shift;
}

struct IQ1_S : GridFormat<3, 1> {
  static constexpr bool SIGNED = false;
  static constexpr int ZERO = 9;

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = begin(block, quarter, 2);
    piece.own[2] = read_u32(block + 34 + 4 * quarter);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = {};
    const u32 rest = piece.own[2] >> 16 * half;
    UNROLL for (int i = 0; i < 4; i++)
      set_ternary_eight(group, i, bits(piece.own[half], 8 * i, 8) | bits(rest, 3 * i, 3) << 8,
                        bits(rest, 15, 1));
    group.scale[0] = odd_scale(piece, bits(rest, 12, 3), 0.125f);
    return group;
  }
};

struct IQ1_M : GridFormat<3, 3> {
  static constexpr bool SIGNED = false;
  static constexpr int RUN = 16, ZERO = 9;

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = {};
    read_words(piece.own, block + 8 * quarter, 2);
    piece.own[2] = read_u32(block + 32 + 4 * quarter);
    read_words(piece.shared, block + 48, 2);
    u32 scale = 0;  // The file spreads it over the top nibbles of the runs' scales.
    UNROLL for (int i = 0; i < 4; i++) scale |= block[49 + 2 * i] >> 4 << 4 * i;
    piece.shared[2] = __float_as_uint(half_of(scale, 0));
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = {};
    UNROLL for (int i = 0; i < 4; i++) {
      const u32 rest = piece.own[2] >> (16 * half + 4 * i);
      set_ternary_eight(group, i, bits(piece.own[half], 8 * i, 8) | bits(rest, 0, 3) << 8,
                        bits(rest, 3, 1));
    }
    UNROLL for (int run = 0; run < 2; run++)
      group.scale[run] =
          odd_scale(piece, bits(own_u16(piece.shared), 6 * half + 3 * run, 3), 0.125f);
    return group;
  }
};
#endif
