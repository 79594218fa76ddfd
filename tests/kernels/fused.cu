// Products and sums that the assembler may fuse, with accesses between them.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define IN(row) x[(row) * 256 + threadIdx.x]
#define OUT(row) out[(row) * 256 + threadIdx.x]

template <class T> __device__ T magnitude(T v) { return __habs(v); }
__device__ half2 magnitude(half2 v) { return __habs2(v); }
__device__ nv_bfloat162 magnitude(nv_bfloat162 v) { return __habs2(v); }
__device__ float magnitude(float v) { return fabsf(v); }
__device__ double magnitude(double v) { return fabs(v); }

template <class T> __device__ T constant(float v) { return v; }
template <> __device__ half2 constant(float v) { return __float2half2_rn(v); }
template <> __device__ nv_bfloat162 constant(float v) { return __float2bfloat162_rn(v); }

template <class T> __device__ void sums(T* out, const T* x) {
    T negated = -(IN(0) * IN(1));
    OUT(0) = negated + IN(2);
    T shared = IN(3) * IN(4);
    OUT(1) = IN(5) - shared;
    OUT(2) = IN(6) - shared;
    T stored = IN(7) * IN(8);
    OUT(3) = stored;
    OUT(4) = stored - IN(9);
    T folded = IN(10) * IN(11);
    OUT(5) = IN(12) - folded;
    OUT(6) = IN(13) - magnitude(folded);
    T first = IN(14) * IN(15), second = IN(16) * IN(17);
    OUT(7) = first - IN(18);
    OUT(8) = IN(19) - second;
    OUT(9) = first - second;
    T a = IN(20) * IN(21);
    T b = IN(22) * IN(23);
    OUT(10) = b - a;
    OUT(11) = constant<T>(-1) * (IN(24) * IN(25)) + IN(26);
    OUT(12) = constant<T>(3) * (IN(27) * IN(28)) + IN(29);
}

#define KERNEL(name, T) extern "C" __global__ void name(T* out, const T* x) { sums(out, x); }
KERNEL(f16, half)
KERNEL(f16x2, half2)
KERNEL(bf16, nv_bfloat16)
KERNEL(bf16x2, nv_bfloat162)
KERNEL(f32, float)
KERNEL(f64, double)
