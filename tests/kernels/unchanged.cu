// Correct kernels that an instrumented copy could get wrong.

#define KERNEL extern "C" __global__ void
#define SELF (blockIdx.x * blockDim.x + threadIdx.x)

__device__ int total = 5, spare[4];
static __device__ int hidden_total;
__device__ int* pointer = &spare[1];
__constant__ int scale[2] = {2, 3};
__constant__ int* constant_pointer = &spare[2];
__managed__ int managed_total;

__device__ __noinline__ int next_ticket() {
    static int ticket;
    return ++ticket + hidden_total++;
}

KERNEL variables(int* out, int* alias) {
    total += scale[out[0] & 1];
    *pointer += 1;
    *constant_pointer += 2;
    managed_total += 3;
    out[1] = next_ticket();
    out[2] = spare[1] + spare[2];
    out[3] = alias == &total;
}

KERNEL addresses(long long* out, const float* x) { out[0] = (long long)x; }

KERNEL prints(const int* x) { printf("element %d\n", x[x[0]]); }

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL recursive(int* out, int n) { out[out[0]] = fibonacci(n); }

// What cooperative groups make of `this_grid().sync()`.
__device__ void sync_grid() {
    unsigned low, high;
    asm volatile("mov.u32 %0, %%envreg2;" : "=r"(low));
    asm volatile("mov.u32 %0, %%envreg1;" : "=r"(high));
    unsigned* workspace = (unsigned*)((unsigned long long)high << 32 | low);
    if (!workspace) __trap();
    __syncthreads();
    if (!threadIdx.x) {
        __threadfence();
        unsigned old = atomicAdd(workspace + 1, blockIdx.x ? 1 : 0x80000000 - (gridDim.x - 1));
        while (!((old ^ *(volatile unsigned*)(workspace + 1)) & 0x80000000)) {}
        __threadfence();
    }
    __syncthreads();
}

KERNEL cooperative(int* out, int* x, int syncs) {
    x[SELF] = SELF;
    if (syncs < 0 ? out[1] : syncs) sync_grid();
    out[SELF] = x[gridDim.x * blockDim.x - 1 - SELF];
}

#if __CUDA_ARCH__ >= 900
KERNEL clustered(int* out) {
    extern __shared__ int tile[];
    tile[threadIdx.x] = SELF;
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    unsigned next = (__clusterRelativeBlockRank() + 1) % __clusterSizeInBlocks();
    int* own = (int*)__cluster_map_shared_rank(tile, __clusterRelativeBlockRank());
    out[SELF] = ((int*)__cluster_map_shared_rank(tile, next))[threadIdx.x] + own[threadIdx.x];
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
}
#endif

extern "C" __global__ void __launch_bounds__(1024) crowded(float* out, const float* x, const int* at) {
    float v[56];
#pragma unroll
    for (int i = 0; i < 56; i++) v[i] = x[at[threadIdx.x] + i];
    for (int round = 0; round < at[3]; round++)
#pragma unroll
        for (int i = 0; i < 56; i++) v[i] = v[i] * v[(i + 7) % 56] - x[i + round];
    for (int i = 0; i < 56; i++) out[threadIdx.x * 56 + i] = v[i];
}

KERNEL waits(volatile int* flag, int* out) {
    for (long long start = clock64(); !*flag && clock64() - start < 20000000000;) {}
    out[*flag] = 1;
}

KERNEL padded(float* x, int pitch, const int* width) {
    if (threadIdx.x < *width) x[blockIdx.x * pitch + threadIdx.x] = 1;
}

KERNEL smooth(float* out, const float* x, const int* at) {
    int i = threadIdx.x;
    out[i] = x[i - 1] + x[i + 1] + x[at[i]];
}

KERNEL shuffled(float* out, int n) {
    __shared__ float tile[32], other[32];
    tile[threadIdx.x] = -1, other[threadIdx.x] = threadIdx.x;
    __syncthreads();
    unsigned address = __shfl_sync(~0u, (unsigned)__cvta_generic_to_shared(other + threadIdx.x), 5);
    if (threadIdx.x < n) address = __cvta_generic_to_shared(tile);
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(out[threadIdx.x]) : "r"(address) : "memory");
}

KERNEL optional(float* out, const float* a, const float* b, const int* at) {
    out[SELF] = (a ? a : b)[at[SELF]];
    if (a) out[SELF] += a[0];
}
