// Needs: matrix.cuh
// Unquantized types. A piece would not fit in registers, so it is read when it is decoded.

template <class Type, int BYTES>
struct FloatFormat : Format<16 * BYTES, 0> {
  static constexpr bool FLOAT = true;
  using Piece = typename Format<16 * BYTES, 0>::Piece;

  struct Loaded {
    const u8* start;
    int stride;
  };

  static INLINE Piece pack(const u8* chunk, int quarter) {
    Piece piece;
    UNROLL for (int i = 0; i < 16 * BYTES; i++)
      piece.own[i] = ((const u32*)chunk)[16 * BYTES * quarter + i];
    return piece;
  }

  static INLINE FloatGroup decode(const Loaded& piece, int half) {
    constexpr int LOADS = 2 * BYTES;
    u32 words[4 * LOADS];
    UNROLL for (int i = 0; i < LOADS; i++)
      load_once<4>(words + 4 * i, piece.start + (half * LOADS + i) * piece.stride);
    FloatGroup group;
    UNROLL for (int i = 0; i < 32; i++) group.weights[i] = Type::widen(words, i);
    return group;
  }
};

struct F32 : FloatFormat<F32, 4> {
  static INLINE float widen(const u32* words, int i) { return __uint_as_float(words[i]); }
};

struct F16 : FloatFormat<F16, 2> {
  static INLINE float widen(const u32* words, int i) { return half_of(words[i / 2], i % 2); }
};

struct BF16 : FloatFormat<BF16, 2> {
  static INLINE float widen(const u32* words, int i) {
    return __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
  }
};
