// Needs: common.cuh
// The gated delta net, in three kernels of which only the second goes token by token.
// Given: SIZE, KEY_HEADS, VALUE_HEADS, TAPS.

constexpr int CHANNELS = (2 * KEY_HEADS + VALUE_HEADS) * SIZE;

struct DeltaNet {
  float* out;
  const float *mixed, *gate, *alpha, *beta;
  const float *convolution, *alpha_bias, *decay;
  float* matrices;   // [value head][value element][key element]
  float* history;    // [TAPS - 1][CHANNELS]
  float* convolved;  // [token][CHANNELS]
  float2* rates;     // [token][value head]: the share that is kept, and the rate of learning
  Norm norm;
  int tokens;

  // Tokens before the step have negative numbers.
  INLINE float input(int token, int channel) const {
    return token < 0 ? history[(token + TAPS - 1) * CHANNELS + channel]
                     : mixed[(u64)token * CHANNELS + channel];
  }
};

// Grid: (tokens, query, key and value heads).
KERNEL(SIZE) convolve(DeltaNet net) {
  let_next_kernel_start();
  const int token = blockIdx.x, channel = blockIdx.y * SIZE + threadIdx.x;
  float taps[TAPS], x = 0;
  UNROLL for (int i = 0; i < TAPS; i++) taps[i] = net.convolution[channel * TAPS + i];
  wait_for_earlier_kernels();
  UNROLL for (int i = 0; i < TAPS; i++)
    x = fmaf(taps[i], net.input(token + i + 1 - TAPS, channel), x);
  x *= sigmoid(x);

  const int head = blockIdx.y - 2 * KEY_HEADS;
  if (head < 0) {
    x *= rsqrtf(block_sum(x * x) + net.norm.epsilon);
  } else if (threadIdx.x == 0) {
    const int at = token * VALUE_HEADS + head;
    const float alpha = net.alpha[at] + net.alpha_bias[head];
    const float softplus = fmaxf(alpha, 0.0f) + log1pf(expf(-fabsf(alpha)));
    net.rates[at] = make_float2(expf(net.decay[head] * softplus), sigmoid(net.beta[at]));
  }
  net.convolved[(u64)token * CHANNELS + channel] = x;
}

// Each element of a value has its own row of the matrix, which a team of lanes holds in registers.
constexpr int TEAM = 8, BLOCK_ROWS = 16, THREADS = TEAM * BLOCK_ROWS, HELD = SIZE / TEAM;
constexpr int STAGED_TOKENS = 32;

struct __align__(16) StagedToken {
  float query[SIZE], key[SIZE], values[BLOCK_ROWS];
  float2 rates;
};

INLINE void load_held(float* to, const float* row) {
  UNROLL for (int i = 0; i < HELD; i += 4)
    load_four<SIZE>(to + i, row, i * TEAM + threadIdx.x % TEAM * 4);
}

INLINE float team_dot(const float* a, const float* b) {
  float sums[4] = {};
  UNROLL for (int i = 0; i < HELD; i++) sums[i % 4] = fmaf(a[i], b[i], sums[i % 4]);
  return lanes_sum<TEAM>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

INLINE void stage_tokens(StagedToken* staged, const DeltaNet& net, int first, int count) {
  constexpr int FOURS = (2 * SIZE + BLOCK_ROWS) / 4;
  const int head = blockIdx.x, key_start = head % KEY_HEADS * SIZE;
  const int value_start = (2 * KEY_HEADS + head) * SIZE + blockIdx.y * BLOCK_ROWS;
  for (int i = threadIdx.x; i < count * FOURS; i += THREADS) {
    const int token = i / FOURS, at = i % FOURS * 4;
    const int channel = at < SIZE       ? key_start + at
                        : at < 2 * SIZE ? KEY_HEADS * SIZE + key_start + at - SIZE
                                        : value_start + at - 2 * SIZE;
    copy_async((float*)(staged + token) + at,
               net.convolved + (u64)(first + token) * CHANNELS + channel);
  }
  commit_copies();
  if (threadIdx.x < count)
    staged[threadIdx.x].rates = net.rates[(first + threadIdx.x) * VALUE_HEADS + head];
  wait_for_copies<0>();
}

// Grid: (value heads, SIZE / BLOCK_ROWS).
KERNEL(THREADS) recur(DeltaNet net) {
  __shared__ StagedToken staged[STAGED_TOKENS];
  let_next_kernel_start();
  const int element = blockIdx.x * SIZE + blockIdx.y * BLOCK_ROWS + threadIdx.x / TEAM;
  float* stored = net.matrices + (u64)element * SIZE;
  float row[HELD];
  prefetch(net.matrices + (u64)(element - lane_index() / TEAM) * SIZE, 32 / TEAM * SIZE * 4);
  wait_for_earlier_kernels();
  load_held(row, stored);

  for (int first = 0; first < net.tokens; first += STAGED_TOKENS) {
    const int count = min(STAGED_TOKENS, net.tokens - first);
    __syncthreads();
    stage_tokens(staged, net, first, count);
    __syncthreads();
    _Pragma("unroll 2") for (int i = 0; i < count; i++) {
      float key[HELD], query[HELD];
      load_held(key, staged[i].key);
      load_held(query, staged[i].query);
      const float kept = staged[i].rates.x, recalled = kept * team_dot(row, key);
      const float correction =
          (staged[i].values[threadIdx.x / TEAM] - recalled) * staged[i].rates.y;
      UNROLL for (int j = 0; j < HELD; j++) row[j] = fmaf(key[j], correction, kept * row[j]);
      const float result = team_dot(row, query) * rsqrtf(SIZE);
      if (threadIdx.x % TEAM == 0)
        net.out[(u64)(first + i) * VALUE_HEADS * SIZE + element] = result;
    }
  }
  UNROLL for (int i = 0; i < HELD; i += 4)
    *(float4*)(stored + i * TEAM + threadIdx.x % TEAM * 4) =
        make_float4(row[i], row[i + 1], row[i + 2], row[i + 3]);
}

// Also moves the history on, now that nothing reads it. Grid: (tokens, value heads).
KERNEL(SIZE) gate_heads(DeltaNet net) {
  let_next_kernel_start();
  const float weight = net.norm.weight[threadIdx.x];
  wait_for_earlier_kernels();
  const u64 at = ((u64)blockIdx.x * VALUE_HEADS + blockIdx.y) * SIZE + threadIdx.x;
  const float x = net.out[at], gate = net.gate[at];
  net.out[at] = activate(SILU, gate, x * net.norm.factor(block_sum(x * x), SIZE) * weight);

  if (blockIdx.x > 0) return;
  for (int channel = at; channel < CHANNELS; channel += VALUE_HEADS * SIZE) {
    float latest[TAPS];
    UNROLL for (int i = 1; i < TAPS; i++) latest[i] = net.input(net.tokens - TAPS + i, channel);
    UNROLL for (int i = 1; i < TAPS; i++) net.history[(i - 1) * CHANNELS + channel] = latest[i];
  }
}
