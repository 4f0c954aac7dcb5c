// Enough of CUDA to run the kernels on a CPU. A warp's lanes are fibers, which switch where CUDA has them meet, and all
// of a launch's warps take turns, so that they see each other's rows go stale as they would on a card.
#include <math.h>
#include <stdlib.h>
#include <ucontext.h>

#include <functional>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(n)
#define __align__(n) alignas(n)
#define SHARED_FLOATS(name) float *const name = warp->shared.data()

struct Index {
    unsigned x;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

struct Lane {
    void *state[5];
    int n_meetings;
    bool has_started, is_done;
};

struct Warp {
    Lane lanes[32];
    float posted[2][32];
    std::vector<float> shared;
};

static Warp *warp;
static void *scheduler[5];
static std::function<void()> body;

// Not swapcontext, which makes a system call each time.
__attribute__((noipa)) static void jump(void **state) { __builtin_longjmp(state, 1); }

__attribute__((noipa)) static void __syncwarp() {
    Lane &lane = warp->lanes[threadIdx.x];
    lane.n_meetings++;
    if (!__builtin_setjmp(lane.state)) jump(scheduler);
}

static float __shfl_sync(unsigned, float value, int from) {
    float *posted = warp->posted[warp->lanes[threadIdx.x].n_meetings % 2];
    posted[threadIdx.x] = value;
    __syncwarp();
    return posted[from];
}

static float __shfl_xor_sync(unsigned mask, float value, int gap) {
    return __shfl_sync(mask, value, threadIdx.x ^ gap);
}
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static float __ldcg(const float *at) { return *at; }
template <class T> static T atomicAdd(T *at, T value) { return std::exchange(*at, *at + value); }
template <class T> static T atomicExch(T *at, T value) { return std::exchange(*at, value); }
template <class T> static T atomicCAS(T *at, T old, T value) { return std::exchange(*at, *at == old ? value : *at); }

static void run_lane() {
    body();
    warp->lanes[threadIdx.x].is_done = true;
    jump(scheduler);
}

__attribute__((noipa)) static void resume(Lane &lane, char *stack, size_t size) {
    static ucontext_t first;
    if (__builtin_setjmp(scheduler)) return;
    if (std::exchange(lane.has_started, true)) jump(lane.state);
    getcontext(&first);
    first.uc_stack.ss_sp = stack;
    first.uc_stack.ss_size = size;
    makecontext(&first, run_lane, 0);
    setcontext(&first);
}

// False if some lanes of a warp ended while others waited for them.
static bool run_warps(size_t shared_bytes) {
    const size_t size = 65536 + 320;  // not a multiple of the cache's stride
    std::vector<Warp> warps(gridDim.x, Warp{{}, {}, std::vector<float>(shared_bytes / 4, NAN)});
    char *stacks = (char *)malloc(size * 32 * gridDim.x);
    bool is_whole = true;
    for (unsigned n_done = 0, turn = 0; is_whole && n_done < gridDim.x; turn++) {
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
            warp = &warps[blockIdx.x];
            for (int meeting = 0; meeting < 61 && is_whole && !warp->lanes[0].is_done; meeting++) {
                for (unsigned i = 0; i < 32; i++) {
                    threadIdx.x = (turn + meeting) % 2 ? i : 31 - i;  // nothing may count on an order of lanes
                    resume(warp->lanes[threadIdx.x], stacks + size * (32 * blockIdx.x + threadIdx.x), size);
                }
                for (Lane &lane : warp->lanes) is_whole &= lane.is_done == warp->lanes[0].is_done;
                n_done += warp->lanes[0].is_done;
            }
        }
    }
    free(stacks);
    return is_whole;
}

template <class... Parameters, size_t... i>
static void call(void (*kernel)(Parameters...), void **arguments, std::index_sequence<i...>) {
    kernel(*(Parameters *)arguments[i]...);
}

template <class... Parameters>
static bool launch(void (*kernel)(Parameters...), unsigned n_blocks, unsigned n_threads, size_t shared,
                   void **arguments) {
    gridDim.x = n_blocks;
    blockDim.x = n_threads;
    body = [=] { call(kernel, arguments, std::index_sequence_for<Parameters...>()); };
    if (n_threads == 32) return run_warps(shared);
    for (blockIdx.x = n_blocks; blockIdx.x--;)
        for (threadIdx.x = 0; threadIdx.x < n_threads; threadIdx.x++) body();
    return true;
}
