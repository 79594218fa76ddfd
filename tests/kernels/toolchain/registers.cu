// Keeps 48 values alive, so that it spills under a cap of 32 registers.
__device__ __forceinline__ void churn(float *p, int rounds) {
  float v[48];
#pragma unroll
  for (int i = 0; i < 48; i++) v[i] = p[i * 32 + threadIdx.x];
  for (int k = 0; k < rounds; k++) {
#pragma unroll
    for (int i = 0; i < 48; i++) v[i] = v[i] * v[(i + 7) % 48] + 1.0f;
  }
#pragma unroll
  for (int i = 0; i < 48; i++) p[i * 32 + threadIdx.x] = v[i];
}

#ifndef LIMIT
#define LIMIT
#endif

extern "C" __global__ void LIMIT heavy(float *p, int rounds) { churn(p, rounds); }
