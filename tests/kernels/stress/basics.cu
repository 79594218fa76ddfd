// What the stress tests launch. The names are mangled, so that cudrv checks every C type.
__device__ int table[64];

__device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

// Runs until the host sets flags[0] or the time is up, and then sets flags[1].
__global__ void spin(volatile int* flags, unsigned long long nanoseconds) {
    for (unsigned long long start = now(); !flags[0] && now() - start < nanoseconds;) {}
    flags[1] = 1;
}

__global__ void add(int* out, const int* in, int value, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = in[i] + value;
}

__global__ void tally(long long* total, long long whole, float part) {
    atomicAdd((unsigned long long*)total, whole + (long long)part);
}
