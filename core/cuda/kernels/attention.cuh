// Needs: cache.cuh
// What happens to a head before and after the scores, in steps of any size.
// Given: SIZE, GROUP (query heads for each cache head), INTERLEAVED, GATED, CAPPED.
//
// The queries that read one cache head are its *rows*, numbered token · GROUP + head in the group.
// Scores are kept in units of log 2.

// Lower than any score, yet finite, so that a row that has seen no key yields zeros and no NaN.
constexpr float NO_SCORE = -1e30f;
#define MASKED __uint_as_float(0xff800000)

struct Rope {
  const float* frequencies;
  int pairs;
  float magnitude;
};

// A warp's grip on one head. Each lane holds pairs of elements that turn together.
struct Head {
  static constexpr int PAIRS = ceil_div(SIZE / 2, 32);
  int2 places[PAIRS];
  float2 turns[PAIRS];

  static INLINE bool holds(int i) { return 32 * i + lane_index() < SIZE / 2; }

  // Depends on no earlier kernel.
  INLINE Head(const Rope& rope, int position) {
    UNROLL for (int i = 0; i < PAIRS; i++) {
      const int pair = 32 * i + lane_index();
      places[i] = make_int2(2 * pair, 2 * pair + 1);
      turns[i] = make_float2(1, 0);
      if (pair >= rope.pairs) continue;
      if (!INTERLEAVED) places[i] = make_int2(pair, pair + rope.pairs);
      // The fast sine is exact only near zero, so take off whole turns, with 2π in two parts.
      const float angle = position * __ldg(rope.frequencies + pair);
      const float whole = rintf(angle * 0.159154943f);
      const float rest = fmaf(whole, 1.74845553e-7f, fmaf(whole, -6.28318548f, angle));
      turns[i] = make_float2(__cosf(rest) * rope.magnitude, __sinf(rest) * rope.magnitude);
    }
  }

  // Normalizes the head, turns it if asked, and leaves it in shared memory.
  INLINE void prepare(float* out, const float* head, const Norm& norm, bool turn) const {
    float2 values[PAIRS], weights[PAIRS];
    float squares = 0;
    UNROLL for (int i = 0; i < PAIRS; i++) {
      const int2 at = places[i];
      values[i] = holds(i) ? make_float2(head[at.x], head[at.y]) : make_float2(0, 0);
      weights[i] = holds(i) && norm.weight ? make_float2(norm.weight[at.x], norm.weight[at.y])
                                           : make_float2(1, 1);
      squares += values[i].x * values[i].x + values[i].y * values[i].y;
    }
    const float factor = norm.weight ? norm.factor(lanes_sum(squares), SIZE) : 1.0f;
    __syncwarp();
    UNROLL for (int i = 0; i < PAIRS; i++) {
      if (!holds(i)) continue;
      const float a = values[i].x * factor * weights[i].x, b = values[i].y * factor * weights[i].y;
      out[places[i].x] = turn ? a * turns[i].x - b * turns[i].y : a;
      out[places[i].y] = turn ? a * turns[i].y + b * turns[i].x : b;
    }
    __syncwarp();
  }
};

struct Attention {
  float* out;
  const float *query, *key, *value;  // No key means that the cache is filled already.
  const Step* step;
  const float* sinks;
  Keys keys;
  Values values;
  Rope rope;
  Norm query_norm, key_norm, value_norm;
  int tokens, cache_heads, window, temperature_span;
  float scale, temperature_growth, cap;

  INLINE int oldest_seen_from(int position) const { return max(0, position - window + 1); }

  INLINE bool sees(int position, int key_position) const {
    return (u32)(position - key_position) < (u32)window;
  }

  INLINE u64 head_number(int cache_head, int row) const {
    return ((u64)(row / GROUP) * cache_heads + cache_head) * GROUP + row % GROUP;
  }

  INLINE const float* query_of(int cache_head, int row) const {
    return query + head_number(cache_head, row) * (GATED ? 2 * SIZE : SIZE);
  }

  // Writes a row as halves that use their range, and gives what its scores must be multiplied by.
  // A warp calls this and the next, with SIZE floats of shared memory to work in.
  INLINE float prepare_query(u16* halves, float* work, const Head& head, int cache_head, int row,
                             int position) const {
    head.prepare(work, query_of(cache_head, row), query_norm, true);
    if (Keys::MIXED) mix_evenly(work);
    float largest = 0;
    for (int i = lane_index(); i < SIZE; i += 32) largest = fmaxf(largest, fabsf(work[i]));
    const float unit = range_unit(lanes_max(largest), 1024.0f), inverse = __fdividef(1.0f, unit);
    for (int i = 2 * lane_index(); i < SIZE; i += 64)
      *(u32*)(halves + i) = pack_halves(work[i] * inverse, work[i + 1] * inverse);
    float factor = unit * scale * (CAPPED ? 1.0f : LOG2_E);
    if (temperature_span)
      factor *= 1.0f + temperature_growth * logf(1 + position / temperature_span);
    return factor;
  }

  INLINE void store(bool is_key, float* work, const Head& head, int cache_head, int token,
                    int position) const {
    const float* source = (is_key ? key : value) + ((u64)token * cache_heads + cache_head) * SIZE;
    head.prepare(work, source, is_key ? key_norm : value_norm, is_key);
    if (is_key) return keys.rows(cache_head, position).store(work);
    values.rows(cache_head, position).store(work);
  }

  INLINE float score(float dot, float factor) const {
    return CAPPED ? LOG2_E * softcap(dot * factor, cap) : dot * factor;
  }

  // What a row's weighted sum is multiplied by, given its highest score and the weights' total.
  INLINE float normalizer(int cache_head, int row, float highest, float total) const {
    if (sinks) total += fast_exp2(LOG2_E * sinks[cache_head * GROUP + row % GROUP] - highest);
    return __fdividef(1.0f, total);
  }

  INLINE float gate(int cache_head, int row, int element) const {
    return GATED ? sigmoid(query_of(cache_head, row)[SIZE + element]) : 1.0f;
  }

  // Mixed results get their gates from unmix_heads.
  INLINE void finish(int cache_head, int row, int element, float2 result) const {
    if (!Values::MIXED) {
      result.x *= gate(cache_head, row, element);
      result.y *= gate(cache_head, row, element + 1);
    }
    *(float2*)(out + head_number(cache_head, row) * SIZE + element) = result;
  }
};

// A long step's rows as halves, [cache head][row][SIZE], with their factors.
struct PreparedQueries {
  u16* halves;
  float* factors;
};

// The running state of one row's softmax.
struct Softmax {
  float highest = NO_SCORE, total = 0;

  // Takes the highest of some new scores, and gives what the earlier sums must shrink by.
  INLINE float raise_to(float score) {
    const float before = highest;
    highest = fmaxf(highest, score);
    const float shrink = fast_exp2(before - highest);
    total *= shrink;
    return shrink;
  }

  INLINE float weigh(float score) {
    const float weight = fast_exp2(score - highest);
    total += weight;
    return weight;
  }
};
