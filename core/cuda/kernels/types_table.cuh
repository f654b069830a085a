// Needs: matrix.cuh
// Types whose nibbles pick one of 16 values. The tables are generated from the gguf package.

// A piece's first eight words hold its nibbles in order, as the byte-permute instruction wants.
template <class NibbleOf>
INLINE void pack_nibbles(u32* own, int quarter, NibbleOf nibble_of) {
  UNROLL for (int i = 0; i < 64; i++) own[i / 8] |= (u32)nibble_of(64 * quarter + i) << i % 8 * 4;
}

INLINE Group look_up_nibbles(const u32* own, int half, uint4 table) {
  Group group = {};
  UNROLL for (int j = 0; j < 8; j++) {
    const u32 word = own[4 * half + j / 2];
    const u32 entries = (word & 0x77777777) >> j % 2 * 16;
    const u32 sides = (0x32103210 | (word & 0x88888888) >> 1) >> j % 2 * 16;
    group.codes[j] = __byte_perm(__byte_perm(table.x, table.y, entries),
                                 __byte_perm(table.z, table.w, entries), sides);
  }
  return group;
}

template <int OWN, int SHARED>
struct SignedFormat : Format<OWN, SHARED> {
  static constexpr bool SIGNED = true;
};

#ifdef IQ4_VALUES
struct IQ4_NL : SignedFormat<9, 0> {
  static INLINE Piece pack(const u8* chunk, int quarter) {
    Piece piece = {};
    pack_nibbles(piece.own, quarter,
                 [&](int c) { return split_nibble(chunk + c / 32 * 18 + 2, c % 32); });
    piece.own[8] = read_u16(chunk + 36 * quarter) | read_u16(chunk + 36 * quarter + 18) << 16;
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = look_up_nibbles(piece.own, half, {IQ4_VALUES});
    group.scale[0] = half_of(piece.own[8], half);
    return group;
  }
};

struct IQ4_XS : SignedFormat<8, 2> {
  static INLINE Piece pack(const u8* block, int quarter) {
    Piece piece = {};
    pack_nibbles(piece.own, quarter,
                 [&](int c) { return split_nibble(block + 8 + c / 32 * 16, c % 32); });
    read_words(piece.shared, block, 2);
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = look_up_nibbles(piece.own, half, {IQ4_VALUES});
    const int i = 2 * lane_in_quad() + half;
    const int scale = bits(piece.shared[1], 4 * i, 4) | bits(piece.shared[0], 16 + 2 * i, 2) << 4;
    group.scale[0] = half_of(piece.shared[0], 0) * (scale - 32);
    return group;
  }
};
#endif

// These values are twice the 4-bit floats, to make them integers, so the scales are halved.
#ifdef FP4_VALUES
struct MXFP4 : SignedFormat<8, 2> {
  static INLINE Piece pack(const u8* chunk, int quarter) {
    Piece piece = {};
    pack_nibbles(piece.own, quarter,
                 [&](int c) { return split_nibble(chunk + c / 32 * 17 + 1, c % 32); });
    UNROLL for (int i = 0; i < 8; i++) piece.shared[i / 4] |= (u32)chunk[17 * i] << i % 4 * 8;
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = look_up_nibbles(piece.own, half, {FP4_VALUES});
    const u32 exponent = bits(own_u16(piece.shared), 8 * half, 8);
    group.scale[0] = __uint_as_float(exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23);
    return group;
  }
};

struct NVFP4 : SignedFormat<9, 0> {
  static constexpr int RUN = 16;

  static INLINE Piece pack(const u8* chunk, int quarter) {
    Piece piece = {};
    const u8* block = chunk + 36 * quarter;
    pack_nibbles(piece.own, 0,
                 [&](int c) { return split_nibble(block + 4 + c / 16 * 8, c % 16, 8); });
    UNROLL for (int i = 0; i < 4; i++) {
      constexpr u8 NOT_A_NUMBER = 0x7f;
      piece.own[8] |= (u32)(block[i] == NOT_A_NUMBER ? 0 : block[i] & 0x7f) << 8 * i;
    }
    return piece;
  }

  static INLINE Group decode(const Piece& piece, int half) {
    Group group = look_up_nibbles(piece.own, half, {FP4_VALUES});
    // An 8-bit float, moved into a half's place, reads 256 times too small.
    UNROLL for (int run = 0; run < 2; run++)
      group.scale[run] = 128.0f * half_of(bits(piece.own[8], 16 * half + 8 * run, 8) << 7, 0);
    return group;
  }
};
#endif
