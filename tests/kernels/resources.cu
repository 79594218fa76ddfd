// Kernels that differ in every resource that a cubin records.
#include <cstdio>

__constant__ float weights[37];
__device__ int counter;
__device__ int seed = 3;

struct alignas(64) Aligned { char bytes[128]; };
struct Large { int values[1500]; };
struct Padded { char tag; double value; };

extern "C" __global__ void no_params() { counter += seed; }

extern "C" __global__ void mixed(char c, short s, float* out, Padded p, float f, double d) {
    out[threadIdx.x] = c + s + p.tag + p.value + f + d;
}

extern "C" __global__ void aligned(int i, const __grid_constant__ Aligned a, char* out) {
    *out = a.bytes[i];
}

extern "C" __global__ void large(int i, const __grid_constant__ Large l, int* out) {
    *out = l.values[i];
}

extern "C" __global__ void __launch_bounds__(128) bounded(float* out) {
    out[threadIdx.x] = weights[threadIdx.x];
}

extern "C" __global__ void local_array(int* data, int n) {
    int scratch[100];
    for (int i = 0; i < n; ++i) scratch[i] = data[i];
    *data = scratch[data[n]];
}

__device__ __noinline__ int pick(const int* data, int n) {
    int scratch[50];
    for (int i = 0; i < n; ++i) scratch[i] = data[i] * 3;
    return scratch[data[n]];
}

extern "C" __global__ void calls(int* data, int n) {
    int scratch[20];
    for (int i = 0; i < n; ++i) scratch[i] = data[i];
    *data = pick(scratch, n) + pick(data, n + 1);
}

extern "C" __global__ void prints(int n) { printf("%d\n", n); }

extern "C" __global__ void dynamic_shared(float* data, int n) {
    extern __shared__ float tile[];
    tile[threadIdx.x] = *data;
    __syncthreads();
    *data = tile[n];
}

extern "C" __global__ void barriers(int* data) {
    asm volatile("bar.sync 4, 32;");
    data[threadIdx.x] = 1;
}

template <int N> __global__ void static_shared(float* data, int n) {
    __shared__ float tile[N];
    tile[threadIdx.x % N] = *data;
    __syncthreads();
    *data = tile[n];
}
template __global__ void static_shared<4>(float*, int);
template __global__ void static_shared<1000>(float*, int);
template __global__ void static_shared<12288>(float*, int);

extern "C" __global__ void many_registers(float* data, int n) {
    float sums[100];
#pragma unroll
    for (int i = 0; i < 100; ++i) sums[i] = data[i * n];
    for (int step = 0; step < n; ++step) {
#pragma unroll
        for (int i = 0; i < 100; ++i) sums[i] = sums[i] * sums[(i + 1) % 100] + step;
    }
#pragma unroll
    for (int i = 0; i < 100; ++i) data[i * n] = sums[i];
}

#if __CUDA_ARCH__ >= 900
extern "C" __global__ void __cluster_dims__(2, 2, 1) clustered(int* out) { *out = 1; }
extern "C" __global__ void __launch_bounds__(64, 1, 4) cluster_capped(int* out) { *out = 2; }
#endif
