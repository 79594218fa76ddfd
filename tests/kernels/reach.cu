// Kernels whose footprints are less than they seem, or are in shared memory.
#include <cassert>
#include <cstdio>
#define KERNEL extern "C" __global__ void
#define X int(blockIdx.x * blockDim.x + threadIdx.x)

struct Span { float* data; int n; };

KERNEL discarded(float* r, const volatile float* x, int n) {
    float v = x[X];
    if (X >= n) v = 0;
    r[X] = v;
}
KERNEL masked(int* r, const volatile int* x, int n) { r[X] = x[X] & -(X < n); }
KERNEL stored_if(float* r, const volatile float* x, int n) {
    float v = x[X];
    if (X < n) r[X] = v;
}
KERNEL one_ahead(float* r, const volatile float* x, int n) {
    float next = x[0], sum = 0;
#pragma unroll 1
    for (int k = 0; k < n; ++k) {
        float now = next;
        next = x[k + 1];
        sum += now;
    }
    *r = sum;
}
KERNEL last_lanes(float* r, const float4* x, int n) {
    float4 v = x[X];
    r[X] = v.x + (4 * X + 1 < n ? v.y : 0) + (4 * X + 2 < n ? v.z : 0) + (4 * X + 3 < n ? v.w : 0);
}
KERNEL prefetches(float* r, const float* x) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(x + X));
    r[0] = 1;
}
__device__ float total;
KERNEL copies(const float* x, int n) {
    extern __shared__ float tile[];
    unsigned to = __cvta_generic_to_shared(tile + 4 * X);
    int bytes = max(0, min(16, 4 * (n - 4 * X)));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(x + 4 * X), "r"(bytes));
    asm volatile("cp.async.wait_all;" ::: "memory");
    for (int k = 0; k < 4; ++k) atomicAdd(&total, tile[4 * X + k]);
}
KERNEL data_guard(float* r, const int* count) { if (X < *count) r[X] = 1; }
KERNEL search(int* r, const int* x, int n) {
    int k = 0;
    while (k < n && x[k]) ++k;
    r[X] = k;
}
KERNEL asserts(float* r, int n) {
    assert(X < n);
    r[X] = 1;
}
KERNEL prints(float* r, const float* x) {
    if (x[0] < 0) printf("negative");
    r[X] = 1;
}
__device__ __noinline__ void stop_past(int n) { if (X >= n) asm volatile("exit;"); }
KERNEL callee_exits(float* r, int n) {
    stop_past(n);
    r[X] = 1;
}
KERNEL by_alignment(float* r, int n) {
    if ((size_t)r & 15) { if (X < n) r[X] = 1; }
    else if (X < n / 4) ((float4*)r)[X] = make_float4(1, 1, 1, 1);
}
KERNEL rebased(char* a, char* b) {
    size_t distance = b - a;
    asm volatile("" : "+l"(distance));
    a[distance + X] = 1;
}
KERNEL chosen(float* a, float* b, int which) { (which ? a : b)[X] = 1; }
KERNEL optional_index(float* r, const int* index) { r[index ? index[X] : X] = 1; }
KERNEL in_struct(Span s) { if (X < s.n) s.data[X] = 1; }
KERNEL bytes_of_words(int* r, const unsigned* x) { r[X] = x[X] >> 8 * (X & 3) & 255; }
KERNEL count_in_halves(unsigned short* r) {
    size_t skew = (size_t)(r + X) & 2;
    unsigned *word = (unsigned*)((char*)(r + X) - skew), old = *word, seen;
    do {
        unsigned half = (old >> 8 * skew) + 1 & 0xffff;
        old = atomicCAS(word, seen = old, old & ~(0xffff << 8 * skew) | half << 8 * skew);
    } while (old != seen);
}
KERNEL one_array(float* r) {
    __shared__ float a[64];
    a[X] = X;
    __syncthreads();
    *r = a[0];
}
KERNEL two_arrays(float* r, int in_b) {
    __shared__ float a[64], b[64];
    a[X] = X;
    if (X < in_b) b[X] = X;
    __syncthreads();
    *r = a[0] + b[0];
}
KERNEL either_arm(float* r, const float* x, int n) {
    if (X >= n) return;
    if (x[X] > 0) r[X] = x[X] / 3;
    else r[X] = expf(x[X]);
}
KERNEL counts_some(int* r, const float* x, int n) { if (X < n && x[X] > 0) atomicAdd(r, 1); }
KERNEL largest(float* r, const float* x, int n) {
    __shared__ float s[32];
    int t = threadIdx.x;
    s[t] = X < n ? x[X] : 0;
    for (int d = 16; d; d /= 2) {
        __syncthreads();
        if (t < d && s[t + d] > s[t]) s[t] = s[t + d];
    }
    if (t == 0) r[blockIdx.x] = s[0];
}
KERNEL warp_sums(float* r, const float* x) {
    float v = x[X];
    for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d);
    if (threadIdx.x == 0) r[blockIdx.x] = v;
}
KERNEL in_two_stages(double* r, const double* x, int n) {
    __shared__ double sums[32];
    double v = 0;
    for (int i = X; i < n; i += gridDim.x * blockDim.x) v += x[i];
    for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = v;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    v = threadIdx.x < blockDim.x / 32 ? sums[threadIdx.x] : 0;
    for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d);
    if (threadIdx.x == 0) atomicAdd(r, v);
}
