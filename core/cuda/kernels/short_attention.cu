// Needs: short_scans.cuh
// A few tokens' whole attention in one kernel, split along the context.
// Given: WARPS, SPLITS. Grid: (batches of ROWS rows, cache heads, SPLITS).
//
// Positions are cut into *stretches*, and stretch s belongs to split s % SPLITS whatever the step,
// so a token's sums are formed in the same order however many tokens come with it.

constexpr int STRETCH = WARPS * SCAN_KEYS;

// The rows and keys of one block.
struct Share {
  int cache_head, first_row, rows;
  int step_position, oldest, newest;

  INLINE Share(const Attention& attention)
      : cache_head(blockIdx.y),
        first_row(blockIdx.x * ROWS),
        rows(min(ROWS, attention.tokens * GROUP - first_row)),
        step_position(attention.step->position),
        oldest(attention.oldest_seen_from(position_of(0))),
        newest(position_of(rows - 1)) {}

  INLINE int position_of(int row) const { return step_position + (first_row + row) / GROUP; }

  INLINE int first_stretch_of(int split) const {
    const int first = oldest / STRETCH;
    return first + (split + SPLITS - first % SPLITS) % SPLITS;
  }

  // A bit for each split that has keys. They are neighbours, if the last is followed by the first.
  INLINE u32 busy_splits() const {
    const u32 first = oldest / STRETCH, count = min((u32)SPLITS, newest / STRETCH - first + 1);
    const u64 unwrapped = ((1ull << count) - 1) << first % SPLITS;
    return (unwrapped | unwrapped >> SPLITS) & ((1ull << SPLITS) - 1);
  }

  INLINE KeyRun run(const Attention& attention, int first) const {
    return {attention.keys.rows(cache_head, first), attention.values.rows(cache_head, first), first,
            oldest, newest};
  }

  INLINE void request(const Attention& attention, int first) const {
    if (first > newest) return;
    const KeyRun wanted = run(attention, first);
    wanted.keys.request(SCAN_KEYS);
    wanted.values.request(SCAN_KEYS);
  }
};

// Each warp takes a query, a key or a value. A block stores every new key and value that it will
// read; blocks that share one write the same bits. Ends the wait for earlier kernels.
INLINE void prepare_heads(const Attention& attention, const Share& share, Queries& queries,
                          float* work, bool stores) {
  const int new_tokens = stores ? share.newest - share.step_position + 1 : 0;
  const auto position_of = [&](int task) {
    return task < share.rows ? share.position_of(task)
                             : share.step_position + (task - share.rows) / 2;
  };
  for (int row = share.rows + warp_index(); row < ROWS; row += WARPS) {
    for (int i = lane_index(); i < SIZE; i += 32) queries.halves[row][i] = 0;
    if (lane_index() == 0) queries.factors[row] = 0, queries.positions[row] = -1;
  }
  Head head(attention.rope, position_of(warp_index()));
  wait_for_earlier_kernels();

  for (int task = warp_index(); task < share.rows + 2 * new_tokens; task += WARPS) {
    const int position = position_of(task);
    if (task >= WARPS && position != position_of(task - WARPS))
      head = Head(attention.rope, position);
    if (task < share.rows) {
      const float factor = attention.prepare_query(
          queries.halves[task], work, head, share.cache_head, share.first_row + task, position);
      if (lane_index() == 0) queries.factors[task] = factor, queries.positions[task] = position;
    } else if (position / STRETCH % SPLITS == blockIdx.z) {
      attention.store((task - share.rows) % 2 == 0, work, head, share.cache_head,
                      position - share.step_position, position);
    }
  }
  __syncthreads();
}

// Four elements of a row, merged from partial rows that lie ROWS apart.
struct Merged {
  float4 sums = {0, 0, 0, 0};
  float highest = NO_SCORE, total = 0;

  template <int COUNT>
  INLINE void merge(const PartialRow* parts, int element, u32 filled) {
    constexpr int AT_ONCE = COUNT < 16 ? COUNT : 16;
    UNROLL for (int start = 0; start < COUNT; start += AT_ONCE) {
      if ((filled >> start & ((1 << AT_ONCE) - 1)) == 0) continue;
      Merged loaded[AT_ONCE];
      const float before = highest;
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        if (start + i >= COUNT || !(filled >> (start + i) & 1)) continue;
        const PartialRow& part = parts[(start + i) * ROWS];
        loaded[i].sums = *(const float4*)(part.sums + element);
        loaded[i].highest = part.highest, loaded[i].total = part.total;
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++) highest = fmaxf(highest, loaded[i].highest);
      if (start > 0) shrink(fast_exp2(before - highest));
      UNROLL for (int i = 0; i < AT_ONCE; i++)
        add(loaded[i], fast_exp2(loaded[i].highest - highest));
    }
  }

  INLINE void shrink(float by) {
    sums.x *= by, sums.y *= by, sums.z *= by, sums.w *= by, total *= by;
  }

  INLINE void add(const Merged& part, float weight) {
    sums.x = fmaf(part.sums.x, weight, sums.x), sums.y = fmaf(part.sums.y, weight, sums.y);
    sums.z = fmaf(part.sums.z, weight, sums.z), sums.w = fmaf(part.sums.w, weight, sums.w);
    total = fmaf(part.total, weight, total);
  }

  INLINE void store(PartialRow& row, int element) const {
    *(float4*)(row.sums + element) = sums;
    if (element == 0) *(float2*)&row.highest = make_float2(highest, total);
  }

  INLINE void finish(const Attention& attention, int cache_head, int row, int element) const {
    const float by = attention.normalizer(cache_head, row, highest, total);
    attention.finish(cache_head, row, element, make_float2(sums.x * by, sums.y * by));
    attention.finish(cache_head, row, element + 2, make_float2(sums.z * by, sums.w * by));
  }
};

// Whether the others have all been here. The counter is left at zero again.
INLINE bool arrives_last(u32* counter, int blocks) {
  __shared__ bool last;
  __syncthreads();
  if (threadIdx.x == 0) last = count_in(counter, blocks - 1) == blocks - 1;
  __syncthreads();
  return last;
}

template <class Use>
INLINE void for_each_four(const Share& share, Use use) {
  for (int i = threadIdx.x; i < share.rows * (SIZE / 4); i += 32 * WARPS)
    use(i / (SIZE / 4), i % (SIZE / 4) * 4);
}

KERNEL(32 * WARPS, SIZE <= 128 ? 2 : 1)
short_attention(Attention attention, PartialRow* split_rows, u32* counters, int stores) {
  __shared__ Queries queries;
  __shared__ PartialRow warp_rows[WARPS][ROWS];
  let_next_kernel_start();
  const Share share(attention);
  const u32 busy = share.busy_splits();
  if (!(busy >> blockIdx.z & 1)) return;
  int first = share.first_stretch_of(blockIdx.z) * STRETCH + warp_index() * SCAN_KEYS;
  share.request(attention, first);
  prepare_heads(attention, share, queries, warp_rows[warp_index()][0].sums, stores);

  Scan scan;
  for (; first <= share.newest; first += SPLITS * STRETCH) {
    scan.visit(attention, queries, share.run(attention, first));
  }
  scan.publish(warp_rows[warp_index()]);
  __syncthreads();

  const int batch = blockIdx.x * gridDim.y + blockIdx.y;
  const bool alone = __popc(busy) == 1;
  split_rows += batch * SPLITS * ROWS;
  for_each_four(share, [&](int row, int element) {
    Merged merged;
    merged.merge<WARPS>(&warp_rows[0][0] + row, element, ~0u);
    if (alone) return merged.finish(attention, share.cache_head, share.first_row + row, element);
    merged.store(split_rows[blockIdx.z * ROWS + row], element);
  });
  if (alone || !arrives_last(counters + batch, __popc(busy))) return;
  for_each_four(share, [&](int row, int element) {
    Merged merged;
    merged.merge<SPLITS>(split_rows + row, element, busy);
    merged.finish(attention, share.cache_head, share.first_row + row, element);
  });
}
