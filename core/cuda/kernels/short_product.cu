// Needs: product.cuh, dot.cuh, routing.cuh
// Products for a few tokens, at the speed of memory.
// Given: TOKENS (the most in a block), WARPS, BLOCKS (on a multiprocessor), SHARES (in a block),
// CONVERTED, ANY_QUANTIZED, ROUTED.
// Grid: (batches of TOKENS tokens, or pairs if ROUTED; blocks of tiles).
//
// A matrix is cut into *shares* of a few tiles, and a share's units into WARPS equal *runs*, each
// summed by one warp. Those cuts, and so the order of every sum, ignore the number of tokens.

// The block's tokens. It converts them itself if they fit in shared memory, which saves a kernel.
// If not, they are CONVERTED: bytes are read from that kernel's result, and floats from the input.
struct BlockInput {
  Input input;
  int first_row, count;
  float* squares;
  ByteGroup* bytes;
  PlainGroup* floats;

  INLINE BlockInput(const Input& input, int first_row, int count, float* room)
      : input(input), first_row(first_row), count(count), squares(room) {
    bytes = (ByteGroup*)(squares + 4 * ceil_div(count * CHUNKS, 4));
    floats = (PlainGroup*)(bytes + (ANY_QUANTIZED ? count * GROUPS_IN_ROW : 0));
    if (CONVERTED) bytes = (ByteGroup*)input.converted + (u64)first_row * GROUPS_IN_ROW;
  }

  template <bool AS_BYTES, bool AS_FLOATS>
  INLINE void convert() const {
    if (CONVERTED) return;
    constexpr int AT_ONCE = TOKENS == 1 && CHUNKS <= WARPS ? 1 : 2;
    for (int first = uniform_warp_index(); first < count * CHUNKS; first += AT_ONCE * WARPS) {
      ChunkConverter converters[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const int item = min(first + i * WARPS, count * CHUNKS - 1);
        converters[i].load(input, first_row + item / CHUNKS, item % CHUNKS);
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const int item = first + i * WARPS;
        if (item >= count * CHUNKS) break;
        if (AS_BYTES) converters[i].store_groups(bytes + 8 * item);
        if (AS_FLOATS) converters[i].store_groups(floats + 8 * item);
        if (input.norm.weight) converters[i].store_squares(squares + item);
      }
    }
    __syncthreads();
  }

  INLINE float factor(int token) const {
    if (CONVERTED) return input.factors[first_row + token];
    return norm_factor(input.norm, squares + token * CHUNKS);
  }

  static INLINE int place(int token, int chunk, int half) {
    return token * GROUPS_IN_ROW + 8 * chunk + 4 * half + lane_in_quad();
  }

  template <class Type>
  INLINE float add(float sum, const Group& weights, int token, int chunk, int half) const {
    return add_dot<Type>(sum, weights, bytes[place(token, chunk, half)]);
  }

  template <class Type>
  INLINE float add(float sum, const FloatGroup& weights, int token, int chunk, int half) const {
    return add_float_dot(sum, weights, [&](float* to, int i) {
      if (!CONVERTED) return load_four<32>(to, floats[place(token, chunk, half)].values, i);
      float unused = 0;
      input.load(to, first_row + token, chunk * CHUNK + 64 * lane_in_quad() + 32 * half + i,
                 unused);
    });
  }
};

template <class First, class Second, class Pieces>
INLINE void add_chunk(float2* sums, const Pieces& pieces, const BlockInput& x, int chunk) {
  UNROLL for (int half = 0; half < 2; half++) {
    const auto first = First::decode(pieces.first, half);
    const auto second = Second::decode(pieces.second, half);
    if constexpr (LEVEL >= 80 && TOKENS > 1 && !First::FLOAT && !Second::FLOAT) {
#if LEVEL >= 80
      UNROLL for (int token = 0; token < TOKENS; token += 2)
        if (token == 0 || token < x.count)
          add_four_dots<First, Second>(sums + token, first, second,
                                       x.bytes + x.place(token, chunk, half),
                                       x.bytes + x.place(min(token + 1, x.count - 1), chunk, half));
#endif
    } else {
      UNROLL for (int token = 0; token < TOKENS; token++)
        if (token == 0 || token < x.count) {
          sums[token].x = x.add<First>(sums[token].x, first, token, chunk, half);
          sums[token].y = x.add<Second>(sums[token].y, second, token, chunk, half);
        }
    }
  }
}

// What each run has summed of each tile. The runs take the tiles in order, so tile + run is
// different for every meeting of the two.
struct PartialSums {
  float2* sums;
  u32 count, share_tiles, run_length;

  INLINE float2& at(u32 tile, u32 run, u32 token, u32 row) const {
    return sums[((tile + run) * count + token) * BAND + row];
  }

  INLINE void take(float2* lane_sums, u32 tile, u32 run) const {
    UNROLL for (int token = 0; token < TOKENS; token++) {
      if (token >= count) break;
      const float2 sum = quad_sum(lane_sums[token]);
      if (lane_in_quad() == 0) at(tile, run, token, quad_index()) = sum;
      lane_sums[token] = make_float2(0, 0);
    }
  }

  INLINE float2 total(u32 tile, u32 token, u32 row) const {
    const u32 share = SHARES == 1 ? 0 : tile / share_tiles;
    const u32 first_unit = (tile - share * share_tiles) * CHUNKS;
    float2 sum = make_float2(0, 0);
    UNROLL for (u32 run = 0; run < WARPS; run++) {
      const bool met =
          run * run_length < first_unit + CHUNKS && (run + 1) * run_length > first_unit;
      const float2 part = met ? at(tile, share * WARPS + run, token, row) : make_float2(0, 0);
      sum.x += part.x, sum.y += part.y;
    }
    return sum;
  }
};

template <class Product>
INLINE void multiply(const Product& product, const BlockInput& x, const PartialSums& partials,
                     const float* residual, int first_token, int first_tile, u32 tiles) {
  using First = typename Product::First;
  using Second = typename Product::Second;
  constexpr bool ONLY_FLOATS = First::FLOAT && Second::FLOAT;
  // A warp takes SHARES neighbouring runs.
  const u32 first_run = uniform_warp_index() * SHARES, share = first_run / WARPS;
  const u32 share_units = partials.share_tiles * CHUNKS, run_length = partials.run_length;
  const u32 begin = share * share_units + first_run % WARPS * run_length;
  const u32 end = min(begin + SHARES * run_length, min((share + 1) * share_units, tiles * CHUNKS));
  const auto weights = product.from_tile(first_tile);
  const auto load = [&](u32 unit) { return weights.load(unit / CHUNKS, unit % CHUNKS); };

  // The weights depend on no earlier kernel, so memory stays busy while that one finishes.
  auto pieces = load(begin < end ? begin : 0);
  if (ONLY_FLOATS && begin < end) weights.request(begin / CHUNKS, begin % CHUNKS);
  if (x.input.norm.weight && warp_index() == 0 && COLUMNS >= 4)
    prefetch(x.input.norm.weight, COLUMNS / 4 * 16);
  LOAD_GRIDS();
  wait_for_earlier_kernels();

  // Each thread finishes one row of one tile for one token, and more if there are many.
  const auto token_of = [&](u32 item) { return TOKENS == 1 ? 0 : item / BAND % x.count; };
  const auto tile_of = [&](u32 item) { return item / BAND / x.count; };
  const auto row_of = [&](u32 item) {
    return (first_tile + tile_of(item)) * TILE_ROWS + item % BAND;
  };
  const auto residuals_of = [&](u32 item) {
    if (tile_of(item) >= tiles) return make_float2(0, 0);
    return product.residuals(residual, first_token + token_of(item), row_of(item));
  };
  float2 residuals = residuals_of(threadIdx.x);
  x.convert<!ONLY_FLOATS, First::FLOAT || Second::FLOAT>();

  // A lone block has too few warps to keep memory busy, but registers for the next unit too.
  constexpr bool LOADS_EARLY = BLOCKS == 1 && First::OWN + Second::OWN < 32;
  float2 sums[TOKENS] = {};
  for (u32 unit = begin; unit < end; unit++) {
    const auto current = pieces;
    if (LOADS_EARLY) pieces = load(min(unit + 1, end - 1));
    add_chunk<First, Second>(sums, current, x, unit % CHUNKS);
    if (!LOADS_EARLY && unit + 1 < end) pieces = load(unit + 1);
    const bool in_second_run = SHARES > 1 && unit >= begin + run_length;
    if (unit + 1 == end || unit + 1 == begin + run_length || (unit + 1) % CHUNKS == 0)
      partials.take(sums, unit / CHUNKS, first_run + in_second_run);
  }
  __syncthreads();

  for (u32 item = threadIdx.x; tile_of(item) < tiles; item += 32 * WARPS) {
    const int token = token_of(item);
    const float2 sum = partials.total(tile_of(item), token, item % BAND);
    product.store(first_token + token, row_of(item), scaled(sum, x.factor(token)), residuals);
    residuals = residuals_of(item + 32 * WARPS);
  }
}

KERNEL(32 * WARPS, BLOCKS)
short_product(Linears linears, Input input, const float* residual, const float* scores, int tokens,
              int share_tiles) {
  static_assert(SHARES <= 2);
  // The op's later kernels read the scores without waiting, so they start only once this has.
  if (ROUTED && GATED) wait_for_earlier_kernels();
  let_next_kernel_start();
  const int first_token = blockIdx.x * TOKENS;
  const int count = TOKENS == 1 ? 1 : min(TOKENS, tokens - first_token);
  const int expert = ROUTED ? choose_experts(scores, blockIdx.x / USED)[blockIdx.x % USED] : 0;

  const int tiles = SHARES * share_tiles;
  const PartialSums partials = {(float2*)dynamic_shared, (u32)count, (u32)share_tiles,
                                (u32)ceil_div(share_tiles * CHUNKS, WARPS)};
  const int first_row = ROUTED && GATED ? first_token / USED : first_token;
  const BlockInput x(input, first_row, count, (float*)&partials.at(tiles, SHARES * WARPS, 0, 0));

  with_product(Types(), linears, blockIdx.y, expert, [&](const auto& product, int block) {
    multiply(product, x, partials, residual, first_token, block * tiles,
             min(tiles, product.tiles() - block * tiles));
  });
}
