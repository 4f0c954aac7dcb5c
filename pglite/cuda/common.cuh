// What every kernel shares. No C library header is included, since NVRTC has none.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

// A THREAD_KERNEL's threads never meet. A WARP_KERNEL's block is one warp, whose lanes take a row's columns in turn.
#define THREAD_KERNEL extern "C" __global__ void
#define WARP_KERNEL extern "C" __global__ void __launch_bounds__(32)
#define INLINE __device__ __forceinline__
#define EACH_THREAD(i, n) \
    for (i64 i = blockIdx.x * (i64)blockDim.x + threadIdx.x; i < (n); i += gridDim.x * (i64)blockDim.x)
#define EACH_WARP(i, n) for (i64 i = blockIdx.x; i < (n); i += gridDim.x)
#define EACH_COLUMN(c, n) for (int c = threadIdx.x; c < (n); c += 32)
#define ALL_LANES 0xFFFFFFFFu
#define TILE 8
#ifndef SHARED_FLOATS
#define SHARED_FLOATS(name) extern __shared__ float name[]
#endif

struct Alias {
    float keep;
    int other;
};

// The same streams as in bits.pxd, so that walks and first values do not depend on the device.
INLINE u64 mix64(u64 x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31);
}

#define STREAM_STEP 0x9E3779B97F4A7C15ULL
INLINE u64 next_bits(u64 &stream) { return mix64(stream += STREAM_STEP); }
INLINE u64 substream(u64 seed, u64 number) { return mix64(next_bits(seed) ^ number); }
INLINE double next_unit(u64 &stream) { return (i64)(next_bits(stream) >> 11) * (1.0 / 9007199254740992.0); }
INLINE i64 next_below(u64 &stream, i64 bound) { return (i64)(next_unit(stream) * bound); }

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }

INLINE float warp_sum(float value) {
    for (int gap = 16; gap; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
    return value;
}

// Where a table that travels has an item's row. One that stays on the card has no `places`.
INLINE i64 place_of(const int *places, int item) { return places ? places[item] : item; }
