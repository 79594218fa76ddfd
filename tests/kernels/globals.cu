// Variables of each kind, and kernels that use them by name.
#include <cstdio>

__constant__ float weights[4] = {1, 2, 3, 4};
__device__ int counter = 40;
namespace state { __device__ double history[3]; }

__global__ void weigh(float* x) { x[threadIdx.x] *= weights[threadIdx.x]; }
__global__ void count() { state::history[1] = ++counter; }
__global__ void say(int number) { printf("kernel %d\n", number); }
