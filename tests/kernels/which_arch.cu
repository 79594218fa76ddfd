// Reports which image runs. -DKERNEL=name lets several builds share one library.
#ifndef KERNEL
#define KERNEL which_arch
#endif

extern "C" __global__ void KERNEL(int* out) {
#ifdef __CUDA_ARCH__
    out[0] = __CUDA_ARCH__;
#ifdef __CUDA_ARCH_SPECIFIC__
    out[1] = 1;
#else
    out[1] = 0;
#endif
#endif
}
