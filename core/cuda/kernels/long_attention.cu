// Needs: attention.cuh
// Attention for many tokens, on tensor cores.
// Given: WARPS, KEYS (in a tile), PARTS (of a head, a block each).

constexpr int ROWS = 16 * WARPS, PART = 16 * ceil_div(SIZE / 16, PARTS);

// Rows of halves in shared memory, padded so that eight of them fall in different banks.
template <int COUNT, int WIDTH>
struct Tile {
  __align__(16) u16 halves[COUNT][WIDTH + 8];

  static constexpr int EIGHTS = COUNT * WIDTH / 8, ROUNDS = ceil_div(EIGHTS, 32 * WARPS);

  // Calls use(round, halves, row, first element) for this thread's share of the eights.
  template <class Use>
  INLINE void for_each_eight(Use use) {
    UNROLL for (int round = 0; round < ROUNDS; round++) {
      const u32 i = round * 32 * WARPS + threadIdx.x;
      const u32 row = i / (WIDTH / 8), element = i % (WIDTH / 8) * 8;
      if (EIGHTS % (32 * WARPS) == 0 || i < EIGHTS) use(round, &halves[row][element], row, element);
    }
  }

  // What a lane points at to load a square of 16, by its quarters down and then across,
  INLINE const u16* down_first(int row, int element) const {
    return &halves[row + lane_index() % 16][element + lane_index() / 16 * 8];
  }

  // or across and then down.
  INLINE const u16* across_first(int row, int element) const {
    return &halves[row + lane_index() / 16 * 8 + lane_index() % 8]
                  [element + lane_index() / 8 % 2 * 8];
  }
};

struct Tiles {
  Tile<ROWS, SIZE> queries;
  Tile<KEYS, SIZE> keys;
  Tile<KEYS, PART> values;
};

// Brings one tile after another from a head of a cache.
template <class CacheType, class TileType>
struct Fetcher {
  const CacheType& cache;
  TileType& tile;
  int head, first_element, oldest, newest;
  uint4 begun[TileType::ROUNDS];

  // Slots that no row sees may hold anything, so they are read as zeros.
  INLINE void begin(int first_key) {
    const auto rows = cache.rows(head, first_key);
    tile.for_each_eight([&](int round, u16* to, int row, int element) {
      const bool inside = SIZE % PART == 0 || first_element + element < SIZE;
      const bool wanted = inside && (u32)(first_key + row - oldest) <= (u32)(newest - oldest);
      begun[round] = rows.begin_copy(to, row, inside ? first_element + element : 0, wanted);
    });
    commit_copies();
  }

  INLINE void end() {
    tile.for_each_eight(
        [&](int round, u16* to, int, int) { CacheType::Rows::end_copy(to, begun[round]); });
    wait_for_copies<0>();
    __syncthreads();
  }
};

// A warp's 16 rows. A lane has two of them, eight apart.
struct WarpRows {
  float sums[PART / 8][4] = {};
  float scores[KEYS / 8][4];
  Softmax softmax[2];
  float factors[2];
  int positions[2];

  INLINE void score(const Tiles& tiles) {
    UNROLL for (int i = 0; i < KEYS / 2; i++) scores[i / 4][i % 4] = 0;
    UNROLL for (int element = 0; element < SIZE; element += 16) {
      u32 a[4], b[4];
      load_matrices(a, tiles.queries.down_first(16 * warp_index(), element));
      UNROLL for (int key = 0; key < KEYS; key += 16) {
        load_matrices(b, tiles.keys.across_first(key, element));
        mma_halves(scores[key / 8], a, b[0], b[1]);
        mma_halves(scores[key / 8 + 1], a, b[2], b[3]);
      }
    }
  }

  INLINE void weigh(const Attention& attention, int first_key, bool all_seen) {
    UNROLL for (int r = 0; r < 2; r++) {
      const auto score_at = [&](int i) -> float& { return scores[i / 2][2 * r + i % 2]; };
      UNROLL for (int i = 0; i < KEYS / 4; i++)
        score_at(i) = attention.score(score_at(i), factors[r]);
      if (!all_seen) {
        UNROLL for (int i = 0; i < KEYS / 4; i++)
          if (!attention.sees(positions[r], first_key + i / 2 * 8 + 2 * lane_in_quad() + i % 2))
            score_at(i) = MASKED;
      }
      float highest = MASKED;
      UNROLL for (int i = 0; i < KEYS / 4; i++) highest = fmaxf(highest, score_at(i));
      const float shrink = softmax[r].raise_to(lanes_max<4>(highest));
      UNROLL for (int i = 0; i < KEYS / 4; i++) score_at(i) = softmax[r].weigh(score_at(i));
      UNROLL for (int i = 0; i < PART / 4; i++) sums[i / 2][2 * r + i % 2] *= shrink;
    }
  }

  INLINE void add_values(const Tiles& tiles) {
    UNROLL for (int key = 0; key < KEYS; key += 16) {
      u32 a[4], b[4];
      UNROLL for (int i = 0; i < 4; i++) {
        const float* pair = scores[key / 8 + i / 2] + i % 2 * 2;
        a[i] = pack_halves(pair[0], pair[1]);
      }
      UNROLL for (int element = 0; element < PART; element += 16) {
        load_matrices_transposed(b, tiles.values.down_first(key, element));
        mma_halves(sums[element / 8], a, b[0], b[1]);
        mma_halves(sums[element / 8 + 1], a, b[2], b[3]);
      }
    }
  }

  INLINE void finish(const Attention& attention, int cache_head, int first_row, int first_element) {
    UNROLL for (int r = 0; r < 2; r++) {
      const int row = first_row + 8 * r;
      const float total = lanes_sum<4>(softmax[r].total);
      if (row >= attention.tokens * GROUP) continue;
      const float by = attention.normalizer(cache_head, row, softmax[r].highest, total);
      UNROLL for (int i = 0; i < PART / 8; i++) {
        const int element = first_element + 8 * i + 2 * lane_in_quad();
        const float2 result = make_float2(sums[i][2 * r] * by, sums[i][2 * r + 1] * by);
        if (element < SIZE) attention.finish(cache_head, row, element, result);
      }
    }
  }
};

// A tile's values arrive while its keys are scored, and the next keys while the values are added.
// Grid: (cache heads · PARTS, batches of ROWS rows). The last rows see most, so they go first.
KERNEL(32 * WARPS) long_attention(Attention attention, PreparedQueries queries) {
  Tiles& tiles = *(Tiles*)dynamic_shared;
  begin_kernel();
  const int cache_head = blockIdx.x / PARTS, first_element = blockIdx.x % PARTS * PART;
  const int first_row = (gridDim.y - 1 - blockIdx.y) * ROWS;
  const int last_row = attention.tokens * GROUP - 1;
  const auto position_of = [&](int row) {
    return attention.step->position + min(row, last_row) / GROUP;
  };
  const auto place_of = [&](int row) {
    return (u64)cache_head * (last_row + 1) + min(row, last_row);
  };
  const int earliest = position_of(first_row), newest = position_of(first_row + ROWS - 1);
  const int oldest = attention.oldest_seen_from(earliest);

  Fetcher<Keys, decltype(tiles.keys)> keys = {attention.keys, tiles.keys, cache_head, 0,
                                              oldest,         newest};
  Fetcher<Values, decltype(tiles.values)> values = {attention.values, tiles.values, cache_head,
                                                    first_element,    oldest,       newest};
  tiles.queries.for_each_eight([&](int, u16* to, int row, int element) {
    copy_async(to, queries.halves + place_of(first_row + row) * SIZE + element);
  });
  keys.begin(oldest / KEYS * KEYS);

  const int own_row = first_row + 16 * warp_index() + quad_index();
  WarpRows rows;
  UNROLL for (int r = 0; r < 2; r++) {
    rows.factors[r] = queries.factors[place_of(own_row + 8 * r)];
    rows.positions[r] = position_of(own_row + 8 * r);
  }
  for (int key = oldest / KEYS * KEYS; key <= newest; key += KEYS) {
    keys.end();
    values.begin(key);
    rows.score(tiles);
    values.end();
    if (key + KEYS <= newest) keys.begin(key + KEYS);
    rows.weigh(attention, key, key + KEYS - 1 <= earliest && attention.sees(newest, key));
    rows.add_values(tiles);
  }
  rows.finish(attention, cache_head, own_row, first_element);
}
