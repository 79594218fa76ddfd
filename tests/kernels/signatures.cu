// Kernels whose names, parameters and directives exercise the PTX reader.
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuComplex.h>

struct Padded { char tag; double value; };
enum Mode { Fast, Exact };

__device__ int counter;
__constant__ float weights[4] = {1, 2, 3, 4};
__managed__ int managed;
namespace ns { __device__ int* pointers[2] = {&counter, &counter}; }

template <class T> __global__ void fill(T* out, T value, int n) { out[n] = value; }
template __global__ void fill<float>(float*, float, int);
template __global__ void fill<unsigned>(unsigned*, unsigned, int);

template <int Rows, bool Exact, class T> __global__ void tile(T* out) { *out = Rows; }
template __global__ void tile<16, true, long long>(long long*);

namespace ns { __global__ void step(float* out) { *out = weights[counter] + *pointers[1] + managed; } }

__global__ void scale(float* x, float by) { *x *= by; }
__global__ void scale(double* x, double by) { *x *= by; }

__global__ void mixed(bool, char, short, size_t, __half, __nv_bfloat16, half2, float3, int4,
                      cuDoubleComplex, Padded, Mode, const float* __restrict__, float**,
                      float (*)(float, int), float (*)[4], const int&) {}

extern "C" {
__global__ void nothing() {}
__global__ void __launch_bounds__(192) bounded(int* out) { *out = 1; }
__global__ void mapped(int, const __grid_constant__ CUtensorMap, int*) {}
#if __CUDA_ARCH__ >= 900
__global__ void __cluster_dims__(2, 1, 1) clustered(int* out) { *out = 1; }
__global__ void __launch_bounds__(128, 1, 4) ranked(int* out) { *out = 1; }
#endif
}
