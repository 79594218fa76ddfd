__global__ void child(int *p) { p[threadIdx.x] = threadIdx.x + 1; }

extern "C" __global__ void parent(int *p, int n) { child<<<1, n>>>(p); }
