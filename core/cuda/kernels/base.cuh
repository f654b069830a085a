// Comes first in every module.

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

template <class... Types>
struct TypeList {};

constexpr int ceil_div(int count, int size) { return (count + size - 1) / size; }
