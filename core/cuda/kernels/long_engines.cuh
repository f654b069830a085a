// Needs: dot.cuh, stages.cuh, hopper.cuh
// The arithmetic of long_product.cu, for each kind of card. An engine keeps a warp's sums for one
// tile and TOKENS tokens, and adds a stage at a time. Given: TOKENS.

constexpr int STAGE_ROW = LEVEL >= 75 ? HALF_STAGE_ROW : BYTE_STAGE_ROW;
constexpr int STAGES_IN_USE = LEVEL >= 90 ? 2 : 1;

#if LEVEL >= 75
// The lane's weights 4j to 4j + 3, as two pairs of halves.
template <class Type>
INLINE uint2 four_halves(const Group& group, int j) {
  constexpr u32 BIAS = Type::SIGNED ? 128 : 0;
  const int run = 4 * j / Type::RUN;
  const u32 scale = pack_halves(group.scale[run], group.scale[run]);
  const u32 offset = Type::HAS_OFFSET ? pack_halves(group.offset[run], group.offset[run]) : 0;
  return bytes_to_halves(group.codes[j] ^ BIAS * 0x01010101, BIAS + Type::ZERO, scale, offset);
}

template <class Type>
INLINE uint2 four_halves(const FloatGroup& group, int j) {
  const float* four = group.weights + 4 * j;
  return make_uint2(pack_halves(four[0], four[1]), pack_halves(four[2], four[3]));
}

template <class First, class Second>
struct Engine {
  float sums[TOKENS / 2] = {};

  template <class FirstGroup, class SecondGroup>
  static INLINE void fragment(u32* a, const FirstGroup& first, const SecondGroup& second, int j) {
    const uint2 upper = four_halves<First>(first, j), lower = four_halves<Second>(second, j);
    a[0] = upper.x, a[1] = lower.x, a[2] = upper.y, a[3] = lower.y;
  }

#if LEVEL >= 90
  // Each product runs while the weights of the next are decoded.
  template <class FirstGroup, class SecondGroup>
  INLINE void add(const FirstGroup& first, const SecondGroup& second, const u8* stage) {
    UNROLL for (int j = 0; j < 8; j++) {
      u32 a[4];
      fragment(a, first, second, j);
      UNROLL for (int i = 0; i < 4; i++) pin(a[i]);
      begin_wgmma();
      wgmma<TOKENS>(sums, a, stage, place_in_stage(TOKENS, 0, 2 * j));
      commit_wgmma();
      wait_for_wgmma<2>();
    }
  }

  INLINE void settle() {
    wait_for_wgmma<0>();
    UNROLL for (int i = 0; i < TOKENS / 2; i++) pin(sums[i]);
  }
#else
  template <class FirstGroup, class SecondGroup>
  INLINE void add(const FirstGroup& first, const SecondGroup& second, const u8* stage) {
    const int token = lane_index() / 16 * 8 + lane_index() % 8, side = lane_index() / 8 % 2;
    UNROLL for (int j = 0; j < 8; j++) {
      u32 a[4], b[4];
      fragment(a, first, second, j);
      UNROLL for (int start = 0; start < TOKENS; start += 16) {
        load_matrices(b, stage + place_in_stage(TOKENS, token, 2 * j + side) + start * 128);
        mma_halves(sums + start / 2, a, b[0], b[1]);
        mma_halves(sums + start / 2 + 4, a, b[2], b[3]);
      }
    }
  }

  INLINE void settle() {}
#endif

  // Calls take(token, the sums of the quad's two rows) for a quarter of the tokens.
  template <class Take>
  INLINE void hand_over(Take take) const {
    UNROLL for (int first = 0; first < TOKENS; first += 8)
      UNROLL for (int i = 0; i < 2; i++)
        take(first + 2 * lane_in_quad() + i,
             make_float2(sums[first / 2 + i], sums[first / 2 + 2 + i]));
  }
};

#else
template <class First, class Second>
struct Engine {
  float2 sums[TOKENS] = {};

  INLINE void add(const Group& first, const Group& second, const u8* stage) {
    UNROLL for (int token = 0; token < TOKENS; token++) {
      const ByteGroup& x = ((const ByteGroup*)stage)[4 * token + lane_in_quad()];
      sums[token].x = add_dot<First>(sums[token].x, first, x);
      sums[token].y = add_dot<Second>(sums[token].y, second, x);
    }
  }

  INLINE void settle() {}

  template <class Take>
  INLINE void hand_over(Take take) const {
    UNROLL for (int token = 0; token < TOKENS; token++) {
      const float2 sum = quad_sum(sums[token]);
      if (token % 4 == lane_in_quad()) take(token, sum);
    }
  }
};
#endif
