// Needs: attention.cuh
// A warp's pass over cached keys and values, 16 at a time and straight from memory, for ROWS rows.
// Keys that a row does not see leave its bits unchanged. Given: ROWS.

constexpr int SCAN_KEYS = 16;

// A weighted sum of values with its softmax state, before it is merged with others.
struct __align__(16) PartialRow {
  float sums[SIZE];
  __align__(8) float highest;
  float total;
};

struct Queries {
  __align__(16) u16 halves[ROWS][SIZE];
  float factors[ROWS];
  int positions[ROWS];
};

// Slots outside the range that the block needs may hold anything, so they are read as zeros.
struct KeyRun {
  Keys::Rows keys;
  Values::Rows values;
  int first, oldest, newest;

  template <class Rows>
  INLINE uint4 load(const Rows& rows, int i, int element) const {
    return rows.load(i, element, first + i >= oldest && first + i <= newest && element < SIZE);
  }
};

#if LEVEL >= 75
// Keys, then values' elements, are the 16 rows of the tensor core's product, and queries its 8
// columns. A lane's wide loads decide the order of the elements, which a dot product ignores.
struct Scan {
  static constexpr int KEY_LOADS = ceil_div(SIZE, 32), VALUE_LOADS = ceil_div(SIZE, 64);
  float sums[VALUE_LOADS][4][4] = {};
  Softmax softmax[2];

  INLINE void visit(const Attention& attention, const Queries& queries, const KeyRun& run) {
    const int quad = quad_index(), lane = lane_in_quad();
    uint4 keys[KEY_LOADS][2], values[VALUE_LOADS][4];
    const auto load_values = [&] {
      UNROLL for (int i = 0; i < VALUE_LOADS; i++)
        UNROLL for (int k = 0; k < 4; k++)
          values[i][k] = run.load(run.values, 2 * lane + k % 2 + k / 2 * 8, 64 * i + 8 * quad);
    };
    UNROLL for (int i = 0; i < KEY_LOADS; i++)
      UNROLL for (int k = 0; k < 2; k++)
        keys[i][k] = run.load(run.keys, quad + 8 * k, 32 * i + 8 * lane);
    constexpr bool BOTH_FIT_IN_REGISTERS = SIZE <= 256;
    if (BOTH_FIT_IN_REGISTERS) load_values();

    float scores[4] = {};
    UNROLL for (int i = 0; i < KEY_LOADS; i++) {
      const int element = 32 * i + 8 * lane;
      const uint4 q = element < SIZE ? *(const uint4*)&queries.halves[quad][element] : uint4{};
      const uint4 early = Keys::Rows::to_halves(keys[i][0]);
      const uint4 late = Keys::Rows::to_halves(keys[i][1]);
      const u32 front[4] = {early.x, late.x, early.y, late.y};
      const u32 back[4] = {early.z, late.z, early.w, late.w};
      mma_halves(scores, front, q.x, q.y);
      mma_halves(scores, back, q.z, q.w);
    }
    if (!BOTH_FIT_IN_REGISTERS) load_values();

    float shrink[2];
    UNROLL for (int r = 0; r < 2; r++) {
      const int row = 2 * lane + r;
      UNROLL for (int k = 0; k < 2; k++) {
        const bool seen = attention.sees(queries.positions[row], run.first + quad + 8 * k);
        scores[2 * k + r] =
            seen ? attention.score(scores[2 * k + r], queries.factors[row]) : MASKED;
      }
      shrink[r] = softmax[r].raise_to(lanes_max<32, 4>(fmaxf(scores[r], scores[2 + r])));
      UNROLL for (int k = 0; k < 2; k++) scores[2 * k + r] = softmax[r].weigh(scores[2 * k + r]);
    }
    const u32 early = transpose_matrix(pack_halves(scores[0], scores[1]));
    const u32 late = transpose_matrix(pack_halves(scores[2], scores[3]));

    UNROLL for (int i = 0; i < VALUE_LOADS; i++) {
      UNROLL for (int k = 0; k < 4; k++) values[i][k] = Values::Rows::to_halves(values[i][k]);
      UNROLL for (int word = 0; word < 4; word++) {
        u32 a[4];
        UNROLL for (int j = 0; j < 4; j++) {
          const uint4* two_keys = values[i] + j / 2 * 2;
          a[j] =
              __byte_perm((&two_keys[0].x)[word], (&two_keys[1].x)[word], j % 2 ? 0x7632 : 0x5410);
          sums[i][word][j] *= shrink[j % 2];
        }
        mma_halves(sums[i][word], a, early, late);
      }
    }
  }

  INLINE void publish(PartialRow* rows) const {
    UNROLL for (int r = 0; r < 2; r++) {
      PartialRow& row = rows[2 * lane_in_quad() + r];
      const float total = lanes_sum<32, 4>(softmax[r].total);
      if (quad_index() == 0) row.highest = softmax[r].highest, row.total = total;
      UNROLL for (int i = 0; i < VALUE_LOADS; i++)
        UNROLL for (int word = 0; word < 4; word += 2) {
          const int element = 64 * i + 8 * quad_index() + 2 * word;
          const float *front = sums[i][word], *back = sums[i][word + 1];
          if (element < SIZE)
            *(float4*)(row.sums + element) =
                make_float4(front[r], front[2 + r], back[r], back[2 + r]);
        }
    }
  }
};

#else
// A team of lanes shares each key, eight or sixteen elements to a lane.
struct Scan {
  static constexpr int TEAM = SIZE <= 64 ? 8 : SIZE <= 128 ? 16 : 32, TEAMS = 32 / TEAM;
  static constexpr int LOADS = ceil_div(SIZE, 8 * TEAM), AT_ONCE = 4;
  float sums[ROWS][LOADS][8] = {};
  Softmax softmax[ROWS];

  static INLINE int element(int i) { return 8 * (i * TEAM + lane_index() % TEAM); }

  INLINE void visit(const Attention& attention, const Queries& queries, const KeyRun& run) {
    float q[ROWS][LOADS][8];
    UNROLL for (int r = 0; r < ROWS; r++)
      UNROLL for (int i = 0; i < LOADS; i++)
        CacheRows<16>::to_floats(
            q[r][i], element(i) < SIZE ? *(const uint4*)&queries.halves[r][element(i)] : uint4{});

    ROLLED for (int start = 0; start < SCAN_KEYS; start += AT_ONCE * TEAMS) {
      const int first = start + lane_index() / TEAM * AT_ONCE;
      float scores[ROWS][AT_ONCE] = {};
      for_each_eight(run, run.keys, first, [&](int r, int k, int i, const float* key) {
        UNROLL for (int e = 0; e < 8; e++) scores[r][k] = fmaf(q[r][i][e], key[e], scores[r][k]);
      });
      UNROLL for (int r = 0; r < ROWS; r++) {
        float highest = MASKED;
        UNROLL for (int k = 0; k < AT_ONCE; k++) {
          const float score = attention.score(lanes_sum<TEAM>(scores[r][k]), queries.factors[r]);
          scores[r][k] =
              attention.sees(queries.positions[r], run.first + first + k) ? score : MASKED;
          highest = fmaxf(highest, scores[r][k]);
        }
        const float shrink = softmax[r].raise_to(lanes_max<32, TEAM>(highest));
        UNROLL for (int k = 0; k < AT_ONCE; k++) scores[r][k] = softmax[r].weigh(scores[r][k]);
        UNROLL for (int e = 0; e < 8 * LOADS; e++) sums[r][e / 8][e % 8] *= shrink;
      }
      for_each_eight(run, run.values, first, [&](int r, int k, int i, const float* value) {
        UNROLL for (int e = 0; e < 8; e++)
          sums[r][i][e] = fmaf(scores[r][k], value[e], sums[r][i][e]);
      });
    }
  }

  template <class Rows, class Use>
  static INLINE void for_each_eight(const KeyRun& run, const Rows& rows, int first, Use use) {
    UNROLL for (int k = 0; k < AT_ONCE; k++)
      UNROLL for (int i = 0; i < LOADS; i++) {
        float eight[8];
        Rows::to_floats(eight, run.load(rows, first + k, element(i)));
        UNROLL for (int r = 0; r < ROWS; r++) use(r, k, i, eight);
      }
  }

  INLINE void publish(PartialRow* rows) const {
    UNROLL for (int r = 0; r < ROWS; r++) {
      const float total = lanes_sum<32, TEAM>(softmax[r].total);
      if (lane_index() == 0) rows[r].highest = softmax[r].highest, rows[r].total = total;
      UNROLL for (int e = 0; e < 8 * LOADS; e++) {
        const float sum = lanes_sum<32, TEAM>(sums[r][e / 8][e % 8]);
        if (lane_index() < TEAM && element(e / 8) < SIZE)
          rows[r].sums[element(e / 8) + e % 8] = sum;
      }
    }
  }
};
#endif
