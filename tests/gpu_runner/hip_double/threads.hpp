// Runs a HIP kernel on the host: a block at a time, with a coroutine for each of its threads.
#include <stdlib.h>
#include <ucontext.h>
#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

struct Sizes { unsigned x, y, z; };
static Sizes gridDim, blockDim, blockIdx, threadIdx;
static ucontext_t scheduler, threads[1024];
static unsigned current;
static bool finished;
static void (*body)();
static void **table;

static void __syncthreads() { swapcontext(&threads[current], &scheduler); }
static void atomicAdd(float *to, float value) { *to += value; }

static Sizes place(unsigned index, Sizes in) { return {index % in.x, index / in.x % in.y, index / in.x / in.y}; }

static void run_block() {
    const unsigned count = blockDim.x * blockDim.y * blockDim.z, stack_bytes = 1 << 15;
    static char *stacks = (char *)malloc(1024 * stack_bytes);
    for (unsigned i = 0; i < count; i++) {
        getcontext(&threads[i]);
        threads[i].uc_stack = {stacks + i * stack_bytes, 0, stack_bytes};
        threads[i].uc_link = &scheduler;
        makecontext(&threads[i], [] { body(); finished = true; }, 0);
    }
    for (finished = false; !finished;)
        for (current = 0; current < count; current++) {
            threadIdx = place(current, blockDim);
            swapcontext(&scheduler, &threads[current]);
        }
}

template <class... Types, size_t... At>
static void call(void (*kernel)(Types...), std::index_sequence<At...>) { kernel(*(Types *)table[At]...); }
template <class... Types> static void call(void (*kernel)(Types...)) { call(kernel, std::index_sequence_for<Types...>()); }
template <class... Types> static void list(void (*)(Types...), char *to) { ((*to++ = sizeof(Types)), ...); }

#define EXPORT(...)                                                             \
    extern "C" void widths(char *to) { list(__VA_ARGS__, to); }                 \
    extern "C" void launch(Sizes *grid, Sizes *block, void **arguments) {       \
        gridDim = *grid, blockDim = *block, table = arguments;                  \
        body = [] { call(__VA_ARGS__); };                                       \
        for (unsigned i = 0; i < gridDim.x * gridDim.y * gridDim.z; i++)        \
            blockIdx = place(i, gridDim), run_block();                          \
    }
