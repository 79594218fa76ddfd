extern __device__ float cube(float x);

extern "C" __global__ void apply(float *p, float offset) {
  p[threadIdx.x] = cube(p[threadIdx.x]) + offset;
}
