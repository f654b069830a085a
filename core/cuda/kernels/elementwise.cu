// Needs: common.cuh
// The small ops. Grid: (tokens, shares of the width), unless it says otherwise.

constexpr int THREADS = 256;

// Sets each element of the block's share to compute(token, column).
template <class Compute>
INLINE void fill_share(float* out, int width, Compute compute) {
  begin_kernel();
  const u64 token = blockIdx.x;
  for (int column = blockIdx.y * THREADS + threadIdx.x; column < width;
       column += gridDim.y * THREADS)
    out[token * width + column] = compute(token, column);
}

KERNEL(THREADS) pick(float* out, int width, const float* x, const Step* step) {
  fill_share(out, width,
             [&](u64 token, int i) { return x[(step->first_row + token) * width + i]; });
}

KERNEL(THREADS) cap(float* out, int width, const float* x, float limit) {
  fill_share(out, width, [&](u64 token, int i) { return softcap(x[token * width + i], limit); });
}

KERNEL(THREADS)
modulate(float* out, int width, const float* gate, int gate_width, const float* x, int x_width,
         int activation) {
  fill_share(out, width, [&](u64 token, int i) {
    return activate(activation, gate[token * gate_width + min(i, gate_width - 1)],
                    x[token * x_width + i]);
  });
}

// Grid: (tokens, runs), of any number of warps.
KERNEL(1024)
normalize(float* out, const float* x, Norm norm, const float* bias, const float* residual, int run,
          int centered, float scale) {
  begin_kernel();
  const int first = blockIdx.y * run;
  const u64 start = (u64)blockIdx.x * gridDim.y * run + first;
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for (int i = threadIdx.x; i < run; i += blockDim.x) sum += term(x[start + i]);
    return block_sum(sum) / run;
  };
  const float mean = centered ? mean_of([](float value) { return value; }) : 0.0f;
  const float variance = mean_of([&](float value) { return (value - mean) * (value - mean); });
  const float factor = norm.factor(variance, 1);
  for (int i = threadIdx.x; i < run; i += blockDim.x) {
    float y = (x[start + i] - mean) * factor * norm.weight[first + i];
    if (bias) y += bias[first + i];
    if (residual) y += residual[start + i];
    out[start + i] = y * scale;
  }
}
