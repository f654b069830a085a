// Needs: matrix.cuh
// Types whose codes are plain integers.

// A piece's first 2 · BITS words hold its codes, so that a shift and a mask free four at a time.
template <int BITS>
struct Codes {
  static constexpr int LOW = BITS == 8 ? 8 : BITS >= 4 ? 4 : 2;
  static constexpr int HIGH = BITS - LOW;

  // code_of(c) is the code of column c of the chunk.
  template <class CodeOf>
  static INLINE void pack(u32* own, int quarter, CodeOf code_of) {
    UNROLL for (int i = 0; i < 64; i++) {
      const int code = code_of(64 * quarter + i);
      u32* words = own + i / 32 * BITS;
      put<LOW>(words, i % 32, code);
      if constexpr (HIGH > 0) put<HIGH>(words + LOW, i % 32, code >> LOW);
    }
  }

  static INLINE Group unpack(const u32* own, int half) {
    const u32* words = own + half * BITS;
    Group group = {};
    UNROLL for (int j = 0; j < 8; j++) {
      group.codes[j] = take<LOW>(words, j, 0);
      if constexpr (HIGH > 0) group.codes[j] |= take<HIGH>(words + LOW, j, LOW);
    }
    return group;
  }

 private:
  template <int WIDTH>
  static INLINE void put(u32* words, int i, int code) {
    const int bit = i / 4 * WIDTH;
    words[bit / 8] |= (u32)bits(code, 0, WIDTH) << (i % 4 * 8 + bit % 8);
  }

  template <int WIDTH>
  static INLINE u32 take(const u32* words, int j, int to) {
    const u32 word = words[j * WIDTH / 8], mask = ((1u << WIDTH) - 1) * 0x01010101u << to;
    const int from = j * WIDTH % 8;
    return (from >= to ? word >> (from - to) : word << (to - from)) & mask;
  }
};

// Blocks of 32: a scale, perhaps a minimum, then the codes.
template <int BITS, bool MINIMUM>
struct SmallBlocks : Format<2 * BITS + 1 + MINIMUM, 0> {
  static constexpr bool HAS_OFFSET = MINIMUM, SIGNED = BITS == 8;
  static constexpr int ZERO = MINIMUM || SIGNED ? 0 : 1 << (BITS - 1);
  static constexpr int HEADER = MINIMUM ? 4 : 2, BLOCK = HEADER + 4 * BITS;
  using Piece = typename Format<2 * BITS + 1 + MINIMUM, 0>::Piece;

  static INLINE Piece pack(const u8* chunk, int quarter) {
    Piece piece = {};
    Codes<BITS>::pack(piece.own, quarter, [&](int c) -> int {
      const u8* codes = chunk + c / 32 * BLOCK + HEADER;
      const int i = c % 32;
      if (BITS == 5) return split_nibble(codes + 4, i) | bits(codes[i / 8], i % 8, 1) << 4;
      return BITS == 4 ? split_nibble(codes, i) : codes[i];
    });
    const u8* blocks = chunk + 2 * quarter * BLOCK;
    UNROLL for (int i = 0; i < HEADER / 2; i++)
      piece.own[2 * BITS + i] = read_u16(blocks + 2 * i) | read_u16(blocks + BLOCK + 2 * i) << 16;
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = Codes<BITS>::unpack(piece.own, half);
    group.scale[0] = half_of(piece.own[2 * BITS], half);
    if constexpr (MINIMUM) group.offset[0] = half_of(piece.own[2 * BITS + 1], half);
    return group;
  }
};

using Q4_0 = SmallBlocks<4, false>;
using Q4_1 = SmallBlocks<4, true>;
using Q5_0 = SmallBlocks<5, false>;
using Q5_1 = SmallBlocks<5, true>;
using Q8_0 = SmallBlocks<8, false>;

// Three shared words hold four 6-bit numbers for each lane, a byte of each word being the lane's.
struct SixBitScales {
  template <class ScaleOf>
  static INLINE void pack(u32* shared, ScaleOf scale_of) {
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
      u32 four = 0;
      UNROLL for (int i = 0; i < 4; i++) four |= scale_of(4 * quarter + i) << 6 * i;
      UNROLL for (int i = 0; i < 3; i++) shared[i] |= (u32)bits(four, 8 * i, 8) << 8 * quarter;
    }
  }

  static INLINE int unpack(const u32* shared, int i) {
    const u32 low = __byte_perm(shared[0], shared[1], 0x40 + 0x11 * lane_in_quad());
    return bits(__byte_perm(low, shared[2], 0x410 + 0x100 * lane_in_quad()), 6 * i, 6);
  }
};

// Column c's bits where 32 bytes hold 128 two-bit codes, or 256 one-bit codes.
INLINE int two_bits(const u8* bytes, int c) {
  return bits(bytes[c / 128 * 32 + c % 32], c % 128 / 32 * 2, 2);
}
INLINE int one_bit(const u8* bytes, int c) { return bits(bytes[c % 32], c / 32, 1); }

struct Q2_K : Format<5, 1> {
  static constexpr int RUN = 16;
  static constexpr bool HAS_OFFSET = true;

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = {};
    Codes<2>::pack(piece.own, quarter, [&](int c) { return two_bits(block + 16, c); });
    piece.own[4] = read_u32(block + 4 * quarter);
    piece.shared[0] = read_u32(block + 80);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = Codes<2>::unpack(piece.own, half);
    const float2 units = unpack_halves(piece.shared[0]);
    UNROLL for (int run = 0; run < 2; run++) {
      group.scale[run] = units.x * bits(piece.own[4], 16 * half + 8 * run, 4);
      group.offset[run] = -units.y * bits(piece.own[4], 16 * half + 8 * run + 4, 4);
    }
    return group;
  }
};

struct Q3_K : Format<6, 4> {
  static constexpr int RUN = 16, ZERO = 4;

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = {};
    Codes<3>::pack(piece.own, quarter,
                   [&](int c) { return two_bits(block + 32, c) | one_bit(block, c) << 2; });
    SixBitScales::pack(piece.shared, [&](int i) {
      return split_nibble(block + 96, i, 8) | bits(block[104 + i % 4], i / 4 * 2, 2) << 4;
    });
    piece.shared[3] = read_half_as_float(block + 108);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = Codes<3>::unpack(piece.own, half);
    UNROLL for (int run = 0; run < 2; run++) {
      const int scale = SixBitScales::unpack(piece.shared, 2 * half + run) - 32;
      group.scale[run] = __uint_as_float(piece.shared[3]) * scale;
    }
    return group;
  }
};

// Blocks of 256 with a 6-bit scale and minimum for each group.
template <int BITS>
struct BlocksWithMinimums : Format<2 * BITS, 4> {
  static constexpr bool HAS_OFFSET = true;
  using Piece = typename Format<2 * BITS, 4>::Piece;

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = {};
    Codes<BITS>::pack(piece.own, quarter, [&](int c) {
      const int low = split_nibble(block + (BITS == 5 ? 48 : 16) + c / 64 * 32, c % 64, 32);
      return BITS == 5 ? low | one_bit(block + 16, c) << 4 : low;
    });
    SixBitScales::pack(piece.shared, [&](int i) {
      const int group = i / 2, is_minimum = i % 2;
      const u8 byte = block[4 + 4 * is_minimum + group % 4];
      return group < 4 ? byte & 63 : bits(block[8 + group], 4 * is_minimum, 4) | byte >> 6 << 4;
    });
    piece.shared[3] = read_u32(block);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = Codes<BITS>::unpack(piece.own, half);
    const float2 units = unpack_halves(piece.shared[3]);
    group.scale[0] = units.x * SixBitScales::unpack(piece.shared, 2 * half);
    group.offset[0] = -units.y * SixBitScales::unpack(piece.shared, 2 * half + 1);
    return group;
  }
};

using Q4_K = BlocksWithMinimums<4>;
using Q5_K = BlocksWithMinimums<5>;

struct Q6_K : Format<13, 1> {
  static constexpr int RUN = 16, ZERO = 32;

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = {};
    Codes<6>::pack(piece.own, quarter, [&](int c) {
      return split_nibble(block + c / 128 * 64, c % 128, 64) | two_bits(block + 128, c) << 4;
    });
    piece.own[12] = read_u32(block + 192 + 4 * quarter);
    piece.shared[0] = read_half_as_float(block + 208);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = Codes<6>::unpack(piece.own, half);
    UNROLL for (int run = 0; run < 2; run++) {
      const i8 scale = piece.own[12] >> (16 * half + 8 * run);
      group.scale[run] = __uint_as_float(piece.shared[0]) * scale;
    }
    return group;
  }
};

struct TQ2_0 : Format<4, 1> {
  static constexpr int ZERO = 1;

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = {};
    Codes<2>::pack(piece.own, quarter, [&](int c) { return two_bits(block, c); });
    piece.shared[0] = read_half_as_float(block + 64);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = Codes<2>::unpack(piece.own, half);
    group.scale[0] = __uint_as_float(piece.shared[0]);
    return group;
  }
};

// Base-3 digits are slow to take apart, so they are widened to two bits once.
struct TQ1_0 : TQ2_0 {
  static INLINE int digit(const u8* bytes, int i, int count) {
    u8 fraction = bytes[i % count];
    for (int place = 0; place < i / count; place++) fraction *= 3;
    return fraction * 3 >> 8;
  }

  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = {};
    Codes<2>::pack(piece.own, quarter, [&](int c) {
      if (c < 160) return digit(block, c, 32);
      return c < 240 ? digit(block + 32, c - 160, 16) : digit(block + 48, c - 240, 4);
    });
    piece.shared[0] = read_half_as_float(block + 52);
    return piece;
  }
};
