#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/std/cstdint>
#include <cuda/std/limits>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

// One warp: each lane's half goes into a sum, which lane 0 writes beside the largest int16.
extern "C" __global__ void warp_sum(float *out, const __half *x) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  float sum = cg::reduce(warp, __half2float(x[warp.thread_rank()]), cg::plus<float>());
  if (warp.thread_rank() == 0) {
    out[0] = sum;
    out[1] = cuda::std::numeric_limits<cuda::std::int16_t>::max();
  }
}
