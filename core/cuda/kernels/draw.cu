// Needs: common.cuh
// Draws a token as core.sampling does with top-k, top-p, min-p and a temperature.
//
// The vocabulary is dealt to GROUPS groups, 32 ids at a time. The k highest logits can only lie in
// the k groups with the highest maxima, and are no lower than the least of those maxima.

constexpr int GROUPS = 256, SIEVE_THREADS = 256, THREADS = 1024, MOST_CANDIDATES = 128;

// A logit and its id. Higher is better, the lower id wins a tie, and 0 is no candidate at all.
using Key = u64;
constexpr u32 NOT_A_NUMBER = 0xffffffff;

INLINE int id_of(Key key) { return ~(u32)key; }

struct Logits {
  const float* values;
  const int* bans;
  Key* maxima;
  int vocabulary, ban_count;

  INLINE int group_size() const { return 32 * ceil_div(vocabulary, 32 * GROUPS); }
  static INLINE int member(int group, u32 i) { return (i / 32 * GROUPS + group) * 32 + i % 32; }

  // The key, if it reaches the floor. What is not a number beats everything, even when banned.
  INLINE Key key(int id, float logit, Key floor) const {
    if (id >= vocabulary) return 0;
    const bool broken = !(logit < __uint_as_float(0x7f800000));
    const Key key = (Key)(broken ? NOT_A_NUMBER : sort_key(logit) ^ 0x80000000) << 32 | ~(u32)id;
    if (key < floor) return 0;
    for (int i = 0; i < ban_count && !broken; i++)
      if (bans[i] == id) return 0;
    return key;
  }

  // Calls use(key) for this thread's share of `count` ids.
  template <class IdOf, class Use>
  INLINE void for_each(int count, Key floor, IdOf id_at, Use use) const {
    constexpr int AT_ONCE = 8;
    for (int first = threadIdx.x; first < count; first += AT_ONCE * blockDim.x) {
      int ids[AT_ONCE];
      float loaded[AT_ONCE];
      UNROLL for (int i = 0; i < AT_ONCE; i++) {
        ids[i] = first + i * blockDim.x < count ? id_at(first + i * blockDim.x) : vocabulary;
        loaded[i] = values[min(ids[i], vocabulary - 1)];
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++)
        if (const Key found = key(ids[i], loaded[i], floor)) use(found);
    }
  }
};

// Grid: (GROUPS).
KERNEL(SIEVE_THREADS) find_maxima(Logits logits) {
  __shared__ Key best;
  if (threadIdx.x == 0) best = 0;
  __syncthreads();
  begin_kernel();
  Key own = 0;
  logits.for_each(
      logits.group_size(), 0, [](int i) { return Logits::member(blockIdx.x, i); },
      [&](Key key) { own = max(own, key); });
  UNROLL for (int bit = 1; bit < 32; bit *= 2) own = max(own, __shfl_xor_sync(~0u, own, bit));
  if (lane_index() == 0) atomicMax(&best, own);
  __syncthreads();
  if (threadIdx.x == 0) logits.maxima[blockIdx.x] = best;
}

// Puts the k highest of up to THREADS keys in `best`, in order, with zeros after them.
INLINE void keep_highest(Key* best, int k, const Key* keys, int count) {
  __syncthreads();
  if (threadIdx.x < MOST_CANDIDATES) best[threadIdx.x] = 0;
  __syncthreads();
  for (int first = 8 * warp_index(); first < count; first += THREADS / 4) {
    const Key key = first + quad_index() < count ? keys[first + quad_index()] : 0;
    int rank = 0;
    for (int rival = lane_in_quad(); rival < count; rival += 4) rank += keys[rival] > key;
    rank = lanes_sum<4>(rank);
    if (key && rank < k && lane_in_quad() == 0) best[rank] = key;
  }
  __syncthreads();
}

INLINE void find_top_k(Key* best, const Logits& logits, int k) {
  __shared__ Key found[THREADS];
  __shared__ int groups[MOST_CANDIDATES], found_count;
  if (threadIdx.x < GROUPS) found[threadIdx.x] = logits.maxima[threadIdx.x];
  keep_highest(best, k, found, GROUPS);
  const int group_count = __syncthreads_count(threadIdx.x < k && best[threadIdx.x]);
  if (threadIdx.x < group_count) groups[threadIdx.x] = id_of(best[threadIdx.x]) / 32 % GROUPS;
  const u32 size = logits.group_size();

  // If too many reach the floor, the k-th of those that were kept is a higher one.
  int count;
  do {
    __syncthreads();
    if (threadIdx.x == 0) found_count = 0;
    __syncthreads();
    logits.for_each(
        group_count * size, best[k - 1],
        [&](u32 i) { return Logits::member(groups[i / size], i % size); },
        [&](Key key) {
          const int place = atomicAdd(&found_count, 1);
          if (place < THREADS) found[place] = key;
        });
    __syncthreads();
    count = found_count;
    keep_highest(best, k, found, min(count, THREADS));
  } while (count > THREADS);
}

// Gives the token to the next step and to the host; the host gets -1 if there is none. Grid: (1).
KERNEL(THREADS)
draw(Logits logits, Step* step, int* result, int k, float top_p, float log_min_p, float temperature,
     float uniform) {
  __shared__ Key best[MOST_CANDIDATES];
  __shared__ float weights[MOST_CANDIDATES];
  __shared__ int token;
  wait_for_earlier_kernels();
  if (threadIdx.x == 0) token = -1;
  find_top_k(best, logits, k);

  // Thread i has the i-th candidate.
  const int rank = threadIdx.x, id = rank < k && best[rank] ? id_of(best[rank]) : -1;
  const float gap = id < 0 ? 0.0f : logits.values[id] - logits.values[id_of(best[0])];
  const auto sums_of = [&](float weight, auto comes_before) {
    __syncthreads();
    if (rank < k) weights[rank] = id < 0 ? 0.0f : weight;
    __syncthreads();
    float2 before_and_all = make_float2(0, 0);
    for (int i = 0; i < k && id >= 0; i++) {
      before_and_all.x += comes_before(i) ? weights[i] : 0.0f;
      before_and_all.y += weights[i];
    }
    return before_and_all;
  };
  const float2 mass = sums_of(expf(gap), [&](int i) { return i < rank; });
  const bool kept = (top_p >= 1 || mass.x < top_p * mass.y) && gap >= log_min_p && temperature > 0;
  const float weight = rank == 0 ? 1.0f : kept ? expf(gap / temperature) : 0.0f;
  const float2 reached = sums_of(weight, [&](int i) { return id_of(best[i]) < id; });
  // The best logit's gap is 0 only if that logit is finite.
  if (id >= 0 && weight > 0 && gap <= 0 && reached.x <= uniform * reached.y) atomicMax(&token, id);
  const bool broken = __syncthreads_count(rank == 0 && gap != 0);
  if (rank == 0) *result = broken ? -1 : token, step->tokens[0] = max(token, 0);
}
