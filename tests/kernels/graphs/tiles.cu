// Tile copies with the tensor memory accelerator. Each map follows an int on purpose: its offset
// among the parameters is then not the one that C's rules give.
#include <cuda.h>

static __device__ unsigned shared_address(const void* pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

// Loads the tile at (row, column), and writes shared memory out just as it lies.
extern "C" __global__ void load_tile(int bytes, const __grid_constant__ CUtensorMap map, int row,
                                     int column, unsigned* out) {
    __shared__ alignas(1024) unsigned tile[2048];
    __shared__ unsigned long long arrived;
    unsigned barrier = shared_address(&arrived), done = 0;
    if (!threadIdx.x) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                     "r"(bytes) : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(tile)), "l"(&map),
                     "r"(column), "r"(row), "r"(barrier) : "memory");
    }
    __syncthreads();
    // Bounded, so that a map with the wrong box gives a wrong result and not a hang.
    for (long long start = clock64(); !done && clock64() - start < 4000000000ll;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                     "selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(barrier) : "memory");
    for (int i = threadIdx.x; done && i < bytes / 4; i += blockDim.x) out[i] = tile[i];
}

// Stores 1, 2, 3... as the tile at (row, column).
extern "C" __global__ void store_tile(int count, const __grid_constant__ CUtensorMap map, int row,
                                      int column) {
    __shared__ alignas(1024) float tile[2048];
    for (int i = threadIdx.x; i < count; i += blockDim.x) tile[i] = i + 1;
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (threadIdx.x) return;
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 ::"l"(&map), "r"(column), "r"(row), "r"(shared_address(tile)) : "memory");
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}
