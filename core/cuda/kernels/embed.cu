// Needs: matrix.cuh
// Given: FirstListed. Grid: (tokens, chunks), of one warp, in which one quad has the wanted row.

using Type = FirstListed;

KERNEL(32) embed(float* out, const u8* table, const Step* step, int columns, float scale) {
  let_next_kernel_start();
  const int row = step->tokens[blockIdx.x], chunk = blockIdx.y;
  const u8* band = table + (u64)(row / BAND) * band_bytes<Type>(columns);
  const auto piece = Unit<Type>(band, chunk, columns).load();
  LOAD_GRIDS();
  wait_for_earlier_kernels();
  if (quad_index() != row % BAND) return;
  out += (u64)blockIdx.x * columns;
  UNROLL for (int half = 0; half < 2; half++) {
    const auto group = Type::decode(piece, half);
    const int first = chunk * CHUNK + 64 * lane_in_quad() + 32 * half;
    UNROLL for (int i = 0; i < 32; i++)
      if (first + i < columns) out[first + i] = weight_at<Type>(group, i) * scale;
  }
}
