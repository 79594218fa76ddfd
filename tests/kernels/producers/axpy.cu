// r[i] = a * x[i] + y[i], for nvcc and for clang. It needs no CUDA header.
#ifdef __clang__
#define __global__ __attribute__((global))
#include <__clang_cuda_builtin_vars.h>
#endif

template <class T>
__global__ void typed_axpy(T* r, T a, const T* x, const T* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) r[i] = a * x[i] + y[i];
}
template __global__ void typed_axpy<double>(double*, double, const double*, const double*, int);

extern "C" __global__ void axpy(float* r, float a, const float* x, const float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) r[i] = a * x[i] + y[i];
}
