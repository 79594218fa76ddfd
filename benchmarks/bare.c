/* The baselines: bare driver calls in a C loop. Each returns the first error. */
#include <cuda.h>
#include <stdint.h>

#define TRY(call) do { CUresult code = (call); if (code) return code; } while (0)
#define AXPY_PARAMS float a = 2; int n = 256; void *params[] = {&r, &a, &x, &y, &n}

int launch(uint64_t count, CUfunction f, CUstream s, CUdeviceptr r, CUdeviceptr x, CUdeviceptr y) {
    AXPY_PARAMS;
    while (count--) TRY(cuLaunchKernel(f, 1, 1, 1, 256, 1, 1, 0, s, params, 0));
    return 0;
}

int launch_and_wait(uint64_t count, CUfunction f, CUstream s, CUdeviceptr r, CUdeviceptr x,
                    CUdeviceptr y) {
    while (count--) {
        TRY(launch(1, f, s, r, x, y));
        TRY(cuStreamSynchronize(s));
    }
    return 0;
}

int launch_with(uint64_t count, CUfunction f, CUstream s, CUdeviceptr r, CUdeviceptr x,
                CUdeviceptr y, CUlaunchAttribute *attribute) {
    AXPY_PARAMS;
    CUlaunchConfig config = {2, 1, 1, 128, 1, 1, 0, s, attribute, 1};
    while (count--) TRY(cuLaunchKernelEx(&config, f, params, 0));
    return 0;
}

int load_and_launch(uint64_t count, const char *ptx, CUstream s, CUdeviceptr r, CUdeviceptr x,
                    CUdeviceptr y, CUmodule *module) {
    CUfunction f;
    TRY(cuModuleLoadDataEx(module, ptx, 0, 0, 0));
    TRY(cuModuleGetFunction(&f, *module, "axpy"));
    return launch(count, f, s, r, x, y);
}

int unload(uint64_t count, CUmodule *module) { return count ? cuModuleUnload(*module) : 0; }

int upload(uint64_t count, CUdeviceptr device, const void *host, size_t size, CUstream s) {
    while (count--) {
        TRY(cuMemcpyHtoDAsync(device, host, size, s));
        TRY(cuStreamSynchronize(s));
    }
    return 0;
}

int download(uint64_t count, CUdeviceptr device, void *host, size_t size, CUstream s) {
    while (count--) {
        TRY(cuMemcpyDtoHAsync(host, device, size, s));
        TRY(cuStreamSynchronize(s));
    }
    return 0;
}
