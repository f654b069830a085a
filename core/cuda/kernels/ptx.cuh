// The instructions that C++ cannot spell. LEVEL is the compute capability that the tier assumes.
// Two half-precision numbers travel as one u32, the first in the low bits.

extern __shared__ __align__(1024) u8 dynamic_shared[];

INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// With dependent launch a kernel starts early. Until it has waited, it may touch only what no
// kernel of the step writes. Both calls do nothing in an ordinary launch.
INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

INLINE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Without .nc, the assembler cannot delay a load until after wait_for_earlier_kernels.
#if __CUDA_ARCH__ >= 700
#define LOAD_ONCE "ld.global.L1::no_allocate"
#else
#define LOAD_ONCE "ld.global.nc"
#endif

// Reads constant words that will not be wanted again, leaving the L1 cache to the activations.
template <int COUNT>
INLINE void load_once(u32* to, const u8* from) {
  if constexpr (COUNT == 4) {
    asm volatile(LOAD_ONCE ".v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  } else if constexpr (COUNT == 2) {
    asm volatile(LOAD_ONCE ".v2.u32 {%0,%1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
  } else {
    UNROLL for (int i = 0; i < COUNT; i++)
      asm volatile(LOAD_ONCE ".u32 %0, [%1];" : "=r"(to[i]) : "l"(from + 4 * i));
  }
}

// Asks for a range in the L2 cache. The whole warp calls it; both ends are multiples of 16.
INLINE void prefetch(const void* start, int bytes) {
#if LEVEL >= 90
  if (threadIdx.x % 32 == 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#else
  for (int at = threadIdx.x % 32 * 128; at < bytes; at += 32 * 128)
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const u8*)start + at));
#endif
}

// Starts copying 16 bytes to shared memory, or writing zeros if they are not `wanted`.
INLINE void copy_async(void* to, const void* from, bool wanted = true) {
#if LEVEL >= 80
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(wanted ? 16 : 0)
               : "memory");
#else
  *(uint4*)to = wanted ? *(const uint4*)from : make_uint4(0, 0, 0, 0);
#endif
}

INLINE void commit_copies() {
#if LEVEL >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int STILL_PENDING>
INLINE void wait_for_copies() {
#if LEVEL >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(STILL_PENDING) : "memory");
#endif
}

// Counts a block in, from 0 up to `last` and round again. What the blocks wrote before they were
// counted is visible afterwards.
INLINE u32 count_in(u32* counter, u32 last) {
  u32 before;
#if LEVEL >= 70
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(last)
               : "memory");
#else
  __threadfence();
  before = atomicInc(counter, last);
  __threadfence();
#endif
  return before;
}

// sum + the dot product of four signed bytes
INLINE int dot_bytes(u32 a, u32 b, int sum) {
#if LEVEL >= 61
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
  UNROLL for (int shift = 0; shift < 32; shift += 8) sum += (i8)(a >> shift) * (i8)(b >> shift);
#endif
  return sum;
}

INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float2 unpack_halves(u32 pair) {
  float2 result;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(result.x), "=f"(result.y)
      : "r"(pair));
  return result;
}

INLINE u32 pack_halves(float first, float second) {
  u32 pair;
#if LEVEL >= 80
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(pair)
      : "f"(first), "f"(second));
#endif
  return pair;
}

#if LEVEL >= 75
// (x - zero) · scale + offset
INLINE u32 rescale_halves(u32 x, u32 zero, u32 scale, u32 offset) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(zero));
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(scale), "r"(offset));
  return x;
}

// c[16×8] += a[16×16] · b[16×8]. Lane 4g + t holds, in the order of the registers:
//   a: (g, 2t..), (g + 8, 2t..), (g, 2t + 8..), (g + 8, 2t + 8..)
//   b: (2t.., g), (2t + 8.., g)
//   c: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
INLINE void mma_halves(float* c, const u32* a, u32 b0, u32 b1) {
#if LEVEL >= 80
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  UNROLL for (int i = 0; i < 2; i++)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i ? b1 : b0));
#endif
}

// Four 8×8 matrices of halves from shared memory. Lane i points at row i % 8 of matrix i / 8.
INLINE void load_matrices(u32* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

INLINE void load_matrices_transposed(u32* to, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

INLINE u32 transpose_matrix(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}
#endif

#if LEVEL >= 80
// Like mma_halves, with four signed bytes in place of each two halves.
INLINE void mma_bytes(int* c, const u32* a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif
