// Needs: input.cuh
// What the product kernels share: which matrix a block works on, and what becomes of its sums.
// Given: Types, GATED, ACTIVATION.
//
// A warp multiplies two bands at a time, a *tile*: 16 rows of one matrix, or the same 8 rows of a
// gate and an up matrix.

constexpr int TILE_ROWS = GATED ? BAND : 2 * BAND;

struct Linear {
  const u8* matrix;
  const float* bias;
  const float* scale;
  float* out;
  int rows;
  int type;         // Its place in Types.
  int first_block;  // The blocks from here to the next linear's work on it.

  template <class Type>
  INLINE const u8* band(int expert, int index) const {
    const int bands = 2 * ceil_div(rows, 2 * BAND);
    return matrix + (u64)(expert * bands + index) * band_bytes<Type>(COLUMNS);
  }

  INLINE float finish(float sum, int expert, int row) const {
    if (scale) sum *= __ldg(scale + expert);
    return bias ? sum + __ldg(bias + expert * rows + row) : sum;
  }
};

// Unused places repeat the last linear.
struct Linears {
  Linear each[4];
};

// The weights from one tile onwards.
template <class First, class Second>
struct Tiles {
  const u8 *first, *second;

  struct Pieces {
    typename First::Loaded first;
    typename Second::Loaded second;
  };

  template <class Type>
  static INLINE Unit<Type> unit(const u8* band, u32 tile, u32 chunk) {
    return {band + tile * (TILE_ROWS / BAND * band_bytes<Type>(COLUMNS)), chunk, COLUMNS};
  }

  INLINE Pieces load(u32 tile, u32 chunk) const {
    return {unit<First>(first, tile, chunk).load(), unit<Second>(second, tile, chunk).load()};
  }

  INLINE void request(u32 tile, u32 chunk) const {
    unit<First>(first, tile, chunk).request();
    unit<Second>(second, tile, chunk).request();
  }
};

template <class FirstType, class SecondType>
struct Product {
  using First = FirstType;
  using Second = SecondType;
  Linear first, second;
  int expert;

  INLINE int tiles() const { return ceil_div(first.rows, TILE_ROWS); }

  INLINE Tiles<First, Second> from_tile(int tile) const {
    const u8* band = first.band<First>(expert, GATED ? tile : 2 * tile);
    return {band, GATED ? second.band<Second>(expert, tile) : band + band_bytes<First>(COLUMNS)};
  }

  // What `store` is to add. It is read apart from the store so that it can be read early.
  INLINE float2 residuals(const float* residual, int token, int row) const {
    if (GATED || !residual) return make_float2(0, 0);
    residual += (u64)token * first.rows;
    return make_float2(row < first.rows ? residual[row] : 0,
                       row + BAND < first.rows ? residual[row + BAND] : 0);
  }

  // Takes a row of the tile's first band, and the sums for it and for its twin in the second.
  INLINE void store(int token, int row, float2 sums, float2 residuals) const {
    if (row >= first.rows) return;
    float* out = first.out + (u64)token * first.rows;
    const float value = first.finish(sums.x, expert, row);
    if constexpr (GATED) {
      out[row] = activate(ACTIVATION, value, second.finish(sums.y, expert, row));
    } else {
      out[row] = value + residuals.x;
      if (row + BAND < first.rows)
        out[row + BAND] = first.finish(sums.y, expert, row + BAND) + residuals.y;
    }
  }
};

template <class Run, class Type, class... Others>
INLINE void with_type(TypeList<Type, Others...>, int index, Run run) {
  if constexpr (sizeof...(Others) > 0)
    if (index > 0) return with_type(TypeList<Others...>(), index - 1, run);
  run(Type());
}

// Calls run(product, which of the product's blocks this is).
template <class Run, class... Listed>
INLINE void with_product(TypeList<Listed...> types, const Linears& linears, int block, int expert,
                         Run run) {
  if constexpr (GATED) {
    run(Product<Listed...>{linears.each[0], linears.each[1], expert}, block);
  } else {
    Linear linear = linears.each[0];
#if __CUDA_ARCH__ < 1000  // Later cards get one linear at a time: see Card.joins_products.
    UNROLL for (int i = 1; i < 4; i++)
      if (block >= linears.each[i].first_block) linear = linears.each[i];
#endif
    with_type(types, linear.type, [&](auto type) {
      using Type = decltype(type);
      run(Product<Type, Type>{linear, linear, expert}, block - linear.first_block);
    });
  }
}
