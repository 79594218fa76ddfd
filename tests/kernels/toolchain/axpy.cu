extern "C" __global__ void axpy(float *r, float a, const float *x, const float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) r[i] = a * x[i] + y[i];
}

// Its loads are ld.global.nc, on which the default cache modifier has no effect.
extern "C" __global__ void read_only(float *__restrict__ r, const float *__restrict__ x) {
  r[threadIdx.x] = x[threadIdx.x];
}
