// Needs: common.cuh
// The gated delta net, in three kernels of which only the second goes token by token.
// Given: SIZE, KEY_HEADS, VALUE_HEADS, TAPS, SHORT_STEP.
//
// A short step leaves the matrices as it found them and notes its tokens in a journal. The next
// step's position says how many of those count, and it begins by replaying them.

constexpr int CHANNELS = (2 * KEY_HEADS + VALUE_HEADS) * SIZE;

struct State {
  float matrices[VALUE_HEADS * SIZE][SIZE];  // [value element][key element] for each head
  float convolved[SHORT_STEP][CHANNELS];
  float inputs[TAPS - 1 + SHORT_STEP][CHANNELS];  // before the journal's tokens, then theirs
  float2 rates[SHORT_STEP][VALUE_HEADS];
  int position, count;
};

struct DeltaNet {
  float* out;
  const float *mixed, *gate, *alpha, *beta;
  const float *convolution, *alpha_bias, *decay;
  const Step* step;
  State* state;
  float* convolved;  // [token][CHANNELS]
  float2* rates;     // [token][value head]: the share that is kept, and the rate of learning
  int* replayed;
  Norm norm;
  int tokens;

  // Tokens before the step have negative numbers.
  INLINE float input(int token, int channel, int replayed) const {
    return token < 0 ? state->inputs[replayed + TAPS - 1 + token][channel]
                     : mixed[(u64)token * CHANNELS + channel];
  }

  INLINE const float* convolved_of(int token, int replayed) const {
    return token < 0 ? state->convolved[replayed + token] : convolved + (u64)token * CHANNELS;
  }

  INLINE const float2* rates_of(int token, int replayed) const {
    return token < 0 ? state->rates[replayed + token] : rates + token * VALUE_HEADS;
  }
};

// Grid: (tokens, query, key and value heads).
KERNEL(SIZE) convolve(DeltaNet net) {
  let_next_kernel_start();
  const int token = blockIdx.x, channel = blockIdx.y * SIZE + threadIdx.x;
  float taps[TAPS], x = 0;
  UNROLL for (int i = 0; i < TAPS; i++) taps[i] = net.convolution[channel * TAPS + i];
  wait_for_earlier_kernels();
  const int replayed = max(0, min(net.step->position - net.state->position, net.state->count));
  if (token == 0 && channel == 0) *net.replayed = replayed;
  UNROLL for (int i = 0; i < TAPS; i++)
    x = fmaf(taps[i], net.input(token + i + 1 - TAPS, channel, replayed), x);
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

INLINE void store_held(float* row, const float* held) {
  UNROLL for (int i = 0; i < HELD; i += 4)
    *(float4*)(row + i * TEAM + threadIdx.x % TEAM * 4) =
        make_float4(held[i], held[i + 1], held[i + 2], held[i + 3]);
}

INLINE float team_dot(const float* a, const float* b) {
  float sums[4] = {};
  UNROLL for (int i = 0; i < HELD; i++) sums[i % 4] = fmaf(a[i], b[i], sums[i % 4]);
  return lanes_sum<TEAM>((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

INLINE void stage_tokens(StagedToken* staged, const DeltaNet& net, int first, int count,
                         int replayed) {
  constexpr int FOURS = (2 * SIZE + BLOCK_ROWS) / 4;
  const int head = blockIdx.x, key_start = head % KEY_HEADS * SIZE;
  const int value_start = (2 * KEY_HEADS + head) * SIZE + blockIdx.y * BLOCK_ROWS;
  for (int i = threadIdx.x; i < count * FOURS; i += THREADS) {
    const int token = i / FOURS, at = i % FOURS * 4;
    const int channel = at < SIZE       ? key_start + at
                        : at < 2 * SIZE ? KEY_HEADS * SIZE + key_start + at - SIZE
                                        : value_start + at - 2 * SIZE;
    copy_async((float*)(staged + token) + at, net.convolved_of(first + token, replayed) + channel);
  }
  commit_copies();
  if (threadIdx.x < count)
    staged[threadIdx.x].rates = net.rates_of(first + threadIdx.x, replayed)[head];
  wait_for_copies<0>();
}

// Updates the team's row of the matrix for one token, and gives that element of the result.
INLINE float learn(float* row, const StagedToken& token) {
  float key[HELD], query[HELD];
  load_held(key, token.key);
  load_held(query, token.query);
  const float kept = token.rates.x, recalled = kept * team_dot(row, key);
  const float correction = (token.values[threadIdx.x / TEAM] - recalled) * token.rates.y;
  UNROLL for (int j = 0; j < HELD; j++) row[j] = fmaf(key[j], correction, kept * row[j]);
  return team_dot(row, query) * rsqrtf(SIZE);
}

// Grid: (value heads, SIZE / BLOCK_ROWS).
KERNEL(THREADS) recur(DeltaNet net) {
  __shared__ StagedToken staged[STAGED_TOKENS];
  let_next_kernel_start();
  const int element = blockIdx.x * SIZE + blockIdx.y * BLOCK_ROWS + threadIdx.x / TEAM;
  float* stored = net.state->matrices[element];
  prefetch(net.state->matrices[element - lane_index() / TEAM], 32 / TEAM * SIZE * 4);
  wait_for_earlier_kernels();
  const int replayed = *net.replayed;
  float row[HELD];
  load_held(row, stored);

  for (int first = -replayed; first < net.tokens; first += STAGED_TOKENS) {
    const int count = min(STAGED_TOKENS, net.tokens - first), old = max(-first, 0);
    __syncthreads();
    stage_tokens(staged, net, first, count, replayed);
    __syncthreads();
    ROLLED for (int i = 0; i < old; i++) learn(row, staged[i]);
    if (net.tokens <= SHORT_STEP) store_held(stored, row);
    // One lane of the team keeps each result, so that a run of tokens has no store to wait for.
    for (int start = old; start < count; start += TEAM) {
      float own = 0;
      const auto take = [&](int i) {
        const float result = learn(row, staged[start + i]);
        if (i == threadIdx.x % TEAM) own = result;
      };
      if (start + TEAM <= count) {
        UNROLL for (int i = 0; i < TEAM; i++) take(i);
      } else {
        ROLLED for (int i = 0; start + i < count; i++) take(i);
      }
      const int place = start + threadIdx.x % TEAM;
      if (place < count) net.out[(u64)(first + place) * VALUE_HEADS * SIZE + element] = own;
    }
  }
  if (net.tokens > SHORT_STEP) store_held(stored, row);
}

// Replaces the journal, now that nothing reads the old one.
INLINE void write_journal(const DeltaNet& net) {
  State& state = *net.state;
  const int noted = net.tokens <= SHORT_STEP ? net.tokens : 0, replayed = *net.replayed;
  const int own = blockIdx.y * SIZE + threadIdx.x, first = net.tokens - noted - (TAPS - 1);
  for (int channel = own; channel < CHANNELS; channel += VALUE_HEADS * SIZE) {
    float inputs[TAPS - 1 + SHORT_STEP], convolved[SHORT_STEP];
    UNROLL for (int i = 0; i < TAPS - 1 + SHORT_STEP; i++)
      if (i < TAPS - 1 + noted) inputs[i] = net.input(first + i, channel, replayed);
    UNROLL for (int i = 0; i < SHORT_STEP; i++)
      if (i < noted) convolved[i] = net.convolved[i * CHANNELS + channel];
    UNROLL for (int i = 0; i < TAPS - 1 + SHORT_STEP; i++)
      if (i < TAPS - 1 + noted) state.inputs[i][channel] = inputs[i];
    UNROLL for (int i = 0; i < SHORT_STEP; i++)
      if (i < noted) state.convolved[i][channel] = convolved[i];
  }
  if (own < noted * VALUE_HEADS) state.rates[own / VALUE_HEADS][own % VALUE_HEADS] = net.rates[own];
  if (own == 0) state.position = net.step->position, state.count = noted;
}

// Grid: (tokens + 1, value heads). The extra blocks write the journal.
KERNEL(SIZE) gate_heads(DeltaNet net) {
  let_next_kernel_start();
  const float weight = net.norm.weight[threadIdx.x];
  wait_for_earlier_kernels();
  if (blockIdx.x == net.tokens) return write_journal(net);
  const u64 at = ((u64)blockIdx.x * VALUE_HEADS + blockIdx.y) * SIZE + threadIdx.x;
  const float x = net.out[at], gate = net.gate[at];
  net.out[at] = activate(SILU, gate, x * net.norm.factor(block_sum(x * x), SIZE) * weight);
}
