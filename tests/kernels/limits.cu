// Kernels that each run into one limit of a launch. All take a pointer and a count.
#define KERNEL extern "C" __global__ void

KERNEL light(int* data, int n) { *data = n; }

KERNEL __launch_bounds__(128) bounded(int* data, int n) { *data = n; }

// Passes n through the last of n bytes of dynamic shared memory.
__device__ int through_shared(int n) {
    extern __shared__ int dynamic[];
    volatile int* last = dynamic + n / 4 - 1;
    *last = n;
    return *last;
}

KERNEL dynamic_only(int* data, int n) { *data = through_shared(n); }

KERNEL also_static(int* data, int n) {
    __shared__ volatile int fixed[256];
    fixed[n % 256] = through_shared(n);
    *data = fixed[n % 256];
}

KERNEL barriers(int* data, int n) {
    asm volatile("bar.sync 7, 32;");
    *data = n;
}

// It would use over 200 registers if it were let.
KERNEL __maxnreg__(162) heavy(int* data, int n) {
    int sums[200];
    if (n == 0) return;
#pragma unroll
    for (int i = 0; i < 200; ++i) sums[i] = data[i];
#pragma unroll 1
    for (int step = 0; step < n; ++step) {
#pragma unroll
        for (int i = 0; i < 200; ++i) sums[i] = sums[i] * sums[(i + 1) % 200] + step;
    }
#pragma unroll
    for (int i = 0; i < 200; ++i) data[i] = sums[i];
}

#if __CUDA_ARCH__ >= 900
KERNEL __cluster_dims__(2, 2, 1) clustered(int* data, int n) { *data = n; }
KERNEL __launch_bounds__(64, 1, 4) cluster_capped(int* data, int n) { *data = n; }
#endif
