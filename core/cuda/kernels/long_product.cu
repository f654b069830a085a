// Needs: product.cuh, long_engines.cuh, pairs.cuh
// Products for many tokens. Each warp decodes one tile straight into registers, while a batch of
// converted rows passes through a ring of stages in shared memory.
// Given: TOKENS (in a batch), WARPS, BLOCKS (on a multiprocessor), STAGES, ROUTED.
// Grid: (batches, blocks of WARPS tiles).

constexpr int THREADS = 32 * WARPS, STAGE_BYTES = TOKENS * STAGE_ROW;

struct StageRing {
  static constexpr int AHEAD = STAGES - STAGES_IN_USE;
  const u8* batch;
  u64* arrivals;

  INLINE StageRing(const u8* converted)
      : batch(converted + (u64)blockIdx.x * STAGES_IN_ROW * STAGE_BYTES) {
#if LEVEL >= 90
    __shared__ u64 signals[STAGES];
    arrivals = signals;
    if (threadIdx.x == 0) prepare_arrivals(arrivals, STAGES);
#endif
    UNROLL for (int stage = 0; stage < AHEAD; stage++) fill(stage);
  }

  static INLINE u8* start(u32 stage) { return dynamic_shared + stage % STAGES * STAGE_BYTES; }

  INLINE void fill(u32 stage) const {
    const u8* from = batch + stage * STAGE_BYTES;
#if LEVEL >= 90
    if (stage < STAGES_IN_ROW && threadIdx.x == 0)
      copy_in_bulk(start(stage), from, STAGE_BYTES, arrivals + stage % STAGES);
#else
    const u32 own = 16 * threadIdx.x;
    UNROLL for (int at = 0; at < STAGE_BYTES; at += 16 * THREADS)
      if (stage < STAGES_IN_ROW && (at + 16 * THREADS <= STAGE_BYTES || at + own < STAGE_BYTES))
        copy_async(start(stage) + own + at, from + own + at);
    commit_copies();
#endif
  }

  INLINE const u8* advance_to(u32 stage) const {
    if (LEVEL < 90) wait_for_copies<AHEAD - 1>();
    __syncthreads();
    fill(stage + AHEAD);
#if LEVEL >= 90
    wait_for_arrival(arrivals + stage % STAGES, stage / STAGES);
#endif
    return start(stage);
  }
};

// The rows of the output that a block computes: neighbours, or those in an expert's list.
struct Batch {
  const int* list;
  int first, count;

  INLINE int row(int i) const { return ROUTED ? list[first + i] : first + i; }
};

// Once the stages are done with, the sums change hands there, so that a thread has one row.
struct Results {
  float2 sums[TOKENS][WARPS * BAND + 2];

  template <class Product>
  INLINE void store(const Product& product, const Batch& batch, const float* factors,
                    const float* residual, int first_tile) const {
    constexpr int ROWS = WARPS * BAND, STRIDE = THREADS / ROWS, AT_ONCE = TOKENS < 32 ? 4 : 8;
    const int place = threadIdx.x % ROWS;
    const int row = (first_tile + place / BAND) * TILE_ROWS + place % BAND;
    ROLLED for (int first = threadIdx.x / ROWS; first < batch.count; first += STRIDE * AT_ONCE) {
      // The compiler would not move these reads ahead of the writes by itself.
      int tokens[AT_ONCE];
      float2 results[AT_ONCE], residuals[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        const int at = min(first + STRIDE * i, batch.count - 1);
        tokens[i] = batch.row(at);
        results[i] = scaled(sums[at][place], factors[at]);
        residuals[i] = product.residuals(residual, tokens[i], row);
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++)
        if (first + STRIDE * i < batch.count)
          product.store(tokens[i], row, results[i], residuals[i]);
    }
  }
};

template <class Product>
INLINE void multiply(const Product& product, const u8* converted, int tile, Results& results) {
  using First = typename Product::First;
  using Second = typename Product::Second;
  // A warp past the matrix's end must keep in step with the others, so it repeats the last tile.
  const auto weights = product.from_tile(min(tile, product.tiles() - 1));
  // With few tokens, one chunk is done sooner than the next can come from memory.
  constexpr u32 AHEAD = First::FLOAT ? 1 : TOKENS < 128 ? 3 : 0;
  auto next = weights.load(0, 0);
  UNROLL for (u32 chunk = 1; chunk < AHEAD && chunk < CHUNKS; chunk++) weights.request(0, chunk);
  LOAD_GRIDS();
  wait_for_earlier_kernels();

  const StageRing ring(converted);
  Engine<First, Second> engine;
  ROLLED for (u32 chunk = 0; chunk < CHUNKS; chunk++) {
    const auto pieces = next;
    next = weights.load(0, min(chunk + 1, CHUNKS - 1u));
    if (AHEAD && chunk + AHEAD < CHUNKS) weights.request(0, chunk + AHEAD);
    UNROLL for (int half = 0; half < 2; half++) {
      const auto first = First::decode(pieces.first, half);
      const auto second = Second::decode(pieces.second, half);
      engine.add(first, second, ring.advance_to(2 * chunk + half));
    }
  }
  engine.settle();
  __syncthreads();
  engine.hand_over([&](int token, float2 sums) { results.sums[token][threadIdx.x / 4] = sums; });
  __syncthreads();
}

KERNEL(THREADS, BLOCKS)
long_product(Linears linears, Input input, const float* residual, PairLists lists, int tokens) {
  // The lists come from an earlier kernel, and mix_experts relies on this wait for the scores.
  if (ROUTED) wait_for_earlier_kernels();
  let_next_kernel_start();
  int expert = 0;
  Batch batch = {nullptr, (int)blockIdx.x * TOKENS, tokens};
  if (ROUTED) {
    if (blockIdx.x >= lists.counts[0]) return;
    const int2 entry = lists.batches[blockIdx.x];
    expert = entry.x;
    batch = {lists.pairs + expert * tokens, entry.y, lists.counts[1 + expert]};
  }
  batch.count = min(TOKENS, batch.count - batch.first);

  Results& results = *(Results*)dynamic_shared;
  with_product(Types(), linears, blockIdx.y, expert, [&](const auto& product, int block) {
    multiply(product, input.converted, block * WARPS + warp_index(), results);
    results.store(product, batch, input.factors + blockIdx.x * TOKENS, residual, block * WARPS);
  });
}
