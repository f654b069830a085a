// Hopper's bulk copies, and its asynchronous product, which four warps issue together.

#if LEVEL >= 90
// An arrival is a word of shared memory that counts the copies that have landed in one place.
INLINE void prepare_arrivals(u64* arrivals, int count) {
  for (int i = 0; i < count; i++)
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(arrivals + i))
                 : "memory");
  asm volatile("fence.proxy.async;" ::: "memory");
}

INLINE void copy_in_bulk(void* to, const void* from, int bytes, u64* arrival) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(arrival))
      : "memory");
}

// The first copy is number 0.
INLINE void wait_for_arrival(u64* arrival, u32 number) {
  asm volatile(
      "{.reg .pred done;"
      "AGAIN: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
      "@!done bra AGAIN;}"
      :
      : "r"(shared_address(arrival)), "r"(number % 2)
      : "memory");
}

INLINE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_PENDING>
INLINE void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_PENDING) : "memory");
}

// Stops the compiler from moving a register's use across the calls above.
INLINE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
INLINE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

#define SUMS_4(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define FIRST_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define FIRST_32 FIRST_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define FIRST_48 FIRST_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define FIRST_64 FIRST_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA(n, sums, inputs, ...)                                                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 {" sums "}, " inputs \
               ", 1, 1, 1, 0;"                                                              \
               : __VA_ARGS__                                                                \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor))

// For each warp, N / 8 times mma_halves. `b + offset` is in N rows of 128 swizzled bytes.
template <int N>
INLINE void wgmma(float* c, const u32* a, const void* b, u32 offset) {
  constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_ROW_STRIDE = (1024ull / 16) << 32;
  const u64 descriptor =
      SWIZZLE_128 | EIGHT_ROW_STRIDE | (0x10000 + shared_address(b) / 16 + offset / 16);
  if constexpr (N == 32) {
    WGMMA(32, FIRST_16, "{%16,%17,%18,%19}, %20", SUMS_16(0));
  } else if constexpr (N == 64) {
    WGMMA(64, FIRST_32, "{%32,%33,%34,%35}, %36", SUMS_16(0), SUMS_16(16));
  } else {
    WGMMA(128, FIRST_64, "{%64,%65,%66,%67}, %68", SUMS_16(0), SUMS_16(16), SUMS_16(32),
          SUMS_16(48));
  }
}
#endif
