// Kernels for the tests of order and lifetime.
#include <cuda_bf16.h>

__device__ unsigned long long nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Runs until the time is up, or until the host sets `*open`, if there is one.
__global__ void linger(const int *open, int milliseconds) {
  unsigned long long end = nanoseconds() + milliseconds * 1000000ull;
  while (nanoseconds() < end && !(open && *(const volatile int *)open)) __nanosleep(1000);
}

__global__ void fill(float *out, float value, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = value;
}

__global__ void twice(float *out, const float *in, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 2 * in[i];
}

__global__ void widen(float *out, const __nv_bfloat16 *in, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = __bfloat162float(in[i]);
}
