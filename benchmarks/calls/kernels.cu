// Kernels for the arguments that axpy does not take.
#include <cuda.h>

struct Job { float* r; const float* x; const float* y; float a, b; int n, rows, columns; };

__device__ int table[4];

extern "C" __global__ void run(Job job) {
    if (threadIdx.x < job.n) job.r[threadIdx.x] = job.a * job.x[threadIdx.x] + job.y[threadIdx.x];
}

extern "C" __global__ void take_array(const float* x) {}
extern "C" __global__ void take_texture(cudaTextureObject_t texture) {}
extern "C" __global__ void take_arrays(float* c, float* a, float* b) {}
extern "C" __global__ void take_maps(float* c, const __grid_constant__ CUtensorMap a,
                                     const __grid_constant__ CUtensorMap b) {}

extern "C" __global__ void dependent(float* r, float a, const float* x, const float* y, int n) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) r[i] = a * x[i] + y[i];
}
