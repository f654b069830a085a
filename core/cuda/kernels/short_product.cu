// Needs: product.cuh, dot.cuh, routing.cuh
// Products for a few tokens, at the speed of memory.
// Given: TOKENS (the most in a block), WARPS, BLOCKS (on a multiprocessor), AHEAD (units to
// prefetch), CONVERTED (whether convert_to_bytes has run), ROUTED.
// Grid: (runs of TOKENS tokens, or pairs if ROUTED; blocks of tiles).
//
// A block's units are dealt to its warps in equal runs. That deal, and with it the order of every
// sum, does not depend on the number of tokens.

// The block's tokens. It quantizes them itself if they fit, which saves a kernel.
struct BlockInput {
  Input input;
  int first_row, count;
  ByteGroup* groups;
  float* squares;

  template <bool QUANTIZE>
  INLINE void prepare() const {
    if (CONVERTED || !(QUANTIZE || input.norm.weight)) return;
    constexpr int AT_ONCE = TOKENS == 1 && CHUNKS <= WARPS ? 1 : 2;
    for (int first = uniform_warp_index(); first < count * CHUNKS; first += AT_ONCE * WARPS) {
      ChunkQuantizer quantizers[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const int item = min(first + i * WARPS, count * CHUNKS - 1);
        quantizers[i].load(input, first_row + item / CHUNKS, item % CHUNKS);
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const int item = first + i * WARPS;
        if (item >= count * CHUNKS) break;
        if (QUANTIZE) quantizers[i].store_groups(groups + 8 * item);
        if (input.norm.weight) quantizers[i].store_squares(squares + item);
      }
    }
    __syncthreads();
  }

  INLINE float factor(int token) const {
    if (CONVERTED) return input.factors[first_row + token];
    return norm_factor(input.norm, squares + token * CHUNKS);
  }

  INLINE const ByteGroup* group(int token, int chunk, int half) const {
    return groups + token * GROUPS_IN_ROW + 8 * chunk + 4 * half + lane_in_quad();
  }

  template <class Type, class Weights>
  INLINE float add(float sum, const Weights& weights, int token, int chunk, int half) const {
    if constexpr (Type::FLOAT) {
      const int column = chunk * CHUNK + 64 * lane_in_quad() + 32 * half;
      return add_float_dot(sum, weights, input, first_row + token, column);
    } else {
      return add_dot<Type>(sum, weights, *group(token, chunk, half));
    }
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
          add_four_dots<First, Second>(sums + token, first, second, x.group(token, chunk, half),
                                       x.group(min(token + 1, x.count - 1), chunk, half));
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

// What each warp has summed of each tile. The warps take the tiles in order, so tile + warp is
// different for every meeting of the two.
struct PartialSums {
  float2* sums;
  int count;

  INLINE float2& at(int tile, int warp, int token, int row) const {
    return sums[((tile + warp) * count + token) * BAND + row];
  }

  INLINE void take(float2* lane_sums, int tile) const {
    UNROLL for (int token = 0; token < TOKENS; token++) {
      if (token >= count) break;
      const float2 sum = quad_sum(lane_sums[token]);
      if (lane_in_quad() == 0) at(tile, warp_index(), token, quad_index()) = sum;
      lane_sums[token] = make_float2(0, 0);
    }
  }

  INLINE float2 total(u32 tile, int token, int row, u32 units_per_warp) const {
    float2 sum = make_float2(0, 0);
    const u32 end = (tile + 1) * CHUNKS;
    for (u32 warp = tile * CHUNKS / units_per_warp; warp * units_per_warp < end; warp++) {
      const float2 part = at(tile, warp, token, row);
      sum.x += part.x, sum.y += part.y;
    }
    return sum;
  }
};

template <class Product>
INLINE void multiply(const Product& product, const BlockInput& x, const PartialSums& partials,
                     const float* residual, int first_token, int first_tile, int tiles) {
  using First = typename Product::First;
  using Second = typename Product::Second;
  constexpr bool ONLY_FLOATS = First::FLOAT && Second::FLOAT;
  const u32 units = tiles * CHUNKS, units_per_warp = (units + WARPS - 1) / WARPS;
  const u32 begin = uniform_warp_index() * units_per_warp, end = min(begin + units_per_warp, units);
  const auto weights = product.from_tile(first_tile);
  const auto load = [&](u32 unit) { return weights.load(unit / CHUNKS, unit % CHUNKS); };
  const auto request = [&](u32 unit) {
    if (unit < end) weights.request(unit / CHUNKS, unit % CHUNKS);
  };

  // The weights depend on no earlier kernel, so memory stays busy while that one finishes.
  auto pieces = load(min(begin, units - 1));
  if (ONLY_FLOATS) request(begin);
  UNROLL for (int ahead = 1; ahead <= AHEAD; ahead++) request(begin + ahead);
  if (x.input.norm.weight && warp_index() == 0 && COLUMNS >= 4)
    prefetch(x.input.norm.weight, COLUMNS / 4 * 16);
  wait_for_earlier_kernels();

  // Each thread finishes one row of one tile for one token, and more if there are many.
  const auto token_of = [&](u32 item) { return TOKENS == 1 ? 0 : item / BAND % x.count; };
  const auto tile_of = [&](u32 item) { return item / BAND / x.count; };
  const auto row_of = [&](u32 item) { return (first_tile + tile_of(item)) * TILE_ROWS + item % BAND; };
  const auto residuals_of = [&](u32 item) {
    if (tile_of(item) >= tiles) return make_float2(0, 0);
    return product.residuals(residual, first_token + token_of(item), row_of(item));
  };
  float2 residuals = residuals_of(threadIdx.x);
  x.prepare<!ONLY_FLOATS>();

  float2 sums[TOKENS] = {};
  for (u32 unit = begin; unit < end; unit++) {
    if (AHEAD) request(unit + 1 + AHEAD);
    add_chunk<First, Second>(sums, pieces, x, unit % CHUNKS);
    if (unit + 1 < end) pieces = load(unit + 1);
    if (unit + 1 == end || (unit + 1) % CHUNKS == 0) partials.take(sums, unit / CHUNKS);
  }
  __syncthreads();

  for (u32 item = threadIdx.x; tile_of(item) < tiles; item += 32 * WARPS) {
    const float2 sum = partials.total(tile_of(item), token_of(item), item % BAND, units_per_warp);
    const int token = token_of(item);
    product.store(first_token + token, row_of(item), scaled(sum, x.factor(token)), residuals);
    residuals = residuals_of(item + 32 * WARPS);
  }
}

KERNEL(32 * WARPS, BLOCKS)
short_product(Linears linears, Input input, const float* residual, const float* scores, int tokens,
              int tiles_per_block) {
  // The op's later kernels read the scores without waiting, so they start only once this has.
  if (ROUTED && GATED) wait_for_earlier_kernels();
  let_next_kernel_start();
  const int first_token = blockIdx.x * TOKENS;
  const int count = TOKENS == 1 ? 1 : min(TOKENS, tokens - first_token);
  const int expert = ROUTED ? choose_experts(scores, blockIdx.x / USED)[blockIdx.x % USED] : 0;

  const PartialSums partials = {(float2*)dynamic_shared, count};
  float* squares = (float*)&partials.at(tiles_per_block, WARPS, 0, 0);
  const int first_row = ROUTED && GATED ? first_token / USED : first_token;
  ByteGroup* groups = CONVERTED ? (ByteGroup*)input.converted + (u64)first_row * GROUPS_IN_ROW
                                : (ByteGroup*)(squares + 4 * ceil_div(count * CHUNKS, 4));
  const BlockInput x = {input, first_row, count, groups, squares};

  with_product(Types(), linears, blockIdx.y, expert, [&](const auto& product, int block) {
    const int first_tile = block * tiles_per_block;
    multiply(product, x, partials, residual, first_token, first_tile,
             min(tiles_per_block, product.tiles() - first_tile));
  });
}
