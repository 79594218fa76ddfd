// Each kernel copies its parameters' bytes to `echoed`, one after the other.
#include <cuda.h>
#include <cuda_fp16.h>

#define KEPT const __grid_constant__

template <int N> struct Bytes { unsigned char data[N]; };
struct Padded { char tag; double value; };

__device__ unsigned char echoed[32764];

template <class T> __device__ int put(int at, const T& value) {
#pragma unroll 1
    for (int i = 0; i < sizeof(T); i++) echoed[at + i] = ((const unsigned char*)&value)[i];
    return at + sizeof(T);
}

extern "C" {
__global__ void echo_0() { echoed[0] = 42; }
__global__ void echo_4352(KEPT Bytes<4352> bytes) { put(0, bytes); }
__global__ void echo_4353(KEPT Bytes<4353> bytes) { put(0, bytes); }
__global__ void echo_32764(KEPT Bytes<32764> bytes) { put(0, bytes); }
__global__ void echo_mixed(KEPT __half half, KEPT Padded padded) { put(put(0, half), padded); }
__global__ void echo_map(KEPT int first, KEPT CUtensorMap map) { put(put(0, first), map); }
}
