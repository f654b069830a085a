// Needs: attention.cuh
// The kernels before and after attention proper. A warp takes one head.

constexpr int WARPS = 4;

// Stores a long step's keys and values, and prepares its queries if the grid reaches them.
// Grid: (tokens, runs of WARPS cache heads, the key, the value and each query of the group).
KERNEL(32 * WARPS) prepare_heads(Attention attention, PreparedQueries queries) {
  __shared__ float all_work[WARPS][SIZE];
  let_next_kernel_start();
  const int token = blockIdx.x, position = attention.step->position + token;
  const int cache_head = blockIdx.y * WARPS + warp_index();
  const Head head(attention.rope, position);
  wait_for_earlier_kernels();
  if (cache_head >= attention.cache_heads) return;
  float* work = all_work[warp_index()];
  if (blockIdx.z < 2) {
    if (attention.key) attention.store(blockIdx.z == 0, work, head, cache_head, token, position);
    return;
  }
  const int row = token * GROUP + blockIdx.z - 2;
  const u64 place = (u64)cache_head * attention.tokens * GROUP + row;
  const float factor =
      attention.prepare_query(queries.halves + place * SIZE, work, head, cache_head, row, position);
  if (lane_index() == 0) queries.factors[place] = factor;
}

// A sum of mixed values is mixed too. Grid: (rows, runs of WARPS cache heads).
KERNEL(32 * WARPS) unmix_heads(Attention attention) {
  __shared__ float all_work[WARPS][SIZE];
  begin_kernel();
  const int row = blockIdx.x, cache_head = blockIdx.y * WARPS + warp_index();
  if (cache_head >= attention.cache_heads) return;
  float* work = all_work[warp_index()];
  float* out = attention.out + attention.head_number(cache_head, row) * SIZE;
  for (int i = lane_index(); i < SIZE; i += 32) work[i] = out[i];
  __syncwarp();
  mix_evenly(work);
  for (int i = lane_index(); i < SIZE; i += 32)
    out[i] = work[i] * attention.gate(cache_head, row, i);
}
