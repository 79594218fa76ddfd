// Reports which image runs. -DKERNEL=name lets several builds share one library, and
// -DTAG=number tells apart images for the same architecture.
#ifndef KERNEL
#define KERNEL which_arch
#endif
#ifndef TAG
#define TAG 0
#endif

extern "C" __global__ void KERNEL(int* out) {
#ifdef __CUDA_ARCH__
    out[0] = __CUDA_ARCH__;
    out[2] = TAG;
#ifdef __CUDA_ARCH_SPECIFIC__
    out[1] = 1;
#else
    out[1] = 0;
#endif
#endif
}
