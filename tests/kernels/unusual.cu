// Kernels that compute the right result, though they look as if they should be refused.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#define KERNEL extern "C" __global__ void
#define T int(threadIdx.x)
#define X int(blockIdx.x * blockDim.x + threadIdx.x)
typedef const volatile float* Eager;  // The compiler may not move these loads behind their guards.

// Values that are loaded past the end, handed to other threads, and then discarded.
KERNEL staged(float* r, const float* x, int n) {
    __shared__ float s[64];
    s[T] = x[X];
    __syncthreads();
    if (X < n) r[X] = s[T] + s[T & ~1];
}
KERNEL staged_fixed(float* r, const float* x) {
    __shared__ float s[64];
    s[T] = x[X];
    __syncthreads();
    if (T < 50) r[X] = s[T] + s[T & ~1];
}
KERNEL staged_count(float* r, const float* x, const int* n) {
    __shared__ float s[64];
    s[T] = x[X];
    __syncthreads();
    if (X < *n) r[X] = s[T] + s[T & ~1];
}
KERNEL staged_pick(float* r, const float* x, int n) {
    __shared__ float s[64];
    s[T] = x[X];
    __syncthreads();
    r[X] = s[min(T, n - 1)];
}
KERNEL differences(float* r, const float* x, int n) {
    __shared__ float s[65];
    if (X < n) s[T] = x[X];
    if (X < n && T == 63) s[64] = x[X + 1];
    __syncthreads();
    if (X < n - 1) r[X] = s[T + 1] - s[T];
}
KERNEL sum_masked_late(float* r, const float* x, int n) {
    __shared__ float s[64];
    s[T] = x[X];
    for (int d = blockDim.x / 2; d; d /= 2) {
        __syncthreads();
        if (T < d && X + d < n) s[T] += s[T + d];
    }
    if (T == 0) r[blockIdx.x] = s[0];
}
KERNEL scan(float* r, const float* x, int n) {
    float v = x[X];
    for (int d = 1; d < 32; d *= 2) {
        float below = __shfl_up_sync(~0u, v, d);
        if (T % 32 >= d) v += below;
    }
    if (X < n) r[X] = v;
}
KERNEL votes(unsigned* r, const float* x, int n) {
    unsigned mask = __ballot_sync(~0u, x[X] > 0);
    if (T == 0) r[blockIdx.x] = mask & (1u << n) - 1;
}
KERNEL eight_lanes(float* r, const float* x) {
    float v = x[T];
    for (int d = 4; d; d /= 2) v += __shfl_down_sync(~0u, v, d);
    if (T == 0) *r = v;
}
KERNEL last_warp(float* r, const float* x) {
    extern __shared__ float tile[];
    volatile float* s = tile;
    s[T] = x[X];
    for (int d = 16; d; d /= 2) s[T] += s[T + d];
    if (T == 0) *r = s[0];
}
KERNEL ragged_tiles(float* c, const float* a, const float* b, int m, int k) {
    __shared__ float as[4][4], bs[4][4];
    int y = threadIdx.y, row = blockIdx.y * 4 + y;
    float sum = 0;
    for (int t = 0; t < k; t += 4) {
        as[y][T] = a[row * k + t + T];
        bs[y][T] = b[(t + y) * 4 + T];
        __syncthreads();
        for (int i = 0; i < 4; ++i) sum += as[y][i] * bs[i][T];
        __syncthreads();
    }
    if (row < m) c[row * 4 + T] = sum;
}
KERNEL double_buffered(float* r, const float* x, int tiles) {
    __shared__ float s[2][32];
    float sum = 0;
    x += blockIdx.x * 32 * tiles;
    s[0][T] = x[T];
#pragma unroll 1
    for (int t = 0; t < tiles; ++t) {
        __syncthreads();
        s[~t & 1][T] = x[32 * (t + 1) + T];
        sum += s[t & 1][31 - T];
    }
    r[X] = sum;
}
KERNEL short_rows(float* r, const float* x, int rows, int k) {
    __shared__ float s[64];
    if (blockIdx.x >= rows) return;
    s[T] = x[blockIdx.x * k + T];
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < k; ++i) sum += s[i];
    if (T == 0) r[blockIdx.x] = sum;
}
KERNEL narrow_image(float* r, const float* x, int width) {
    __shared__ float s[64];
    s[T] = x[blockIdx.y * width + T];
    __syncthreads();
    if (X < width) r[blockIdx.y * width + X] = s[T & ~1];
}
KERNEL copied_ahead(float* r, const float* x, int n) {
    __shared__ float s[64];
    __pipeline_memcpy_async(s + T, x + X, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    if (X < n) r[X] = s[T] * 2;
}
KERNEL summed_in_shared(float* r, const float* x, int n) {
    __shared__ float s[64];
    atomicAdd(s + T, x[X]);
    __syncthreads();
    if (X < n) r[X] = s[T];
}
KERNEL first_ten(float* r, const float* x) {
    __shared__ float s[64];
    s[T] = x[X];
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < 10; ++i) sum += s[i];
    r[X] = sum;
}
KERNEL stretched(float* r, const float* x, int n) {
    __shared__ float s[64];
    if (X < n) s[T] = x[X];
    __syncthreads();
    if (X < n) r[X] = s[T / 2];
}
KERNEL replaced(float* r, const float* x) {
    __shared__ float s[64];
    s[T] = x[X];
    __syncthreads();
    s[32 + T / 2] = 1;
    __syncthreads();
    r[X] = s[63 - T];
}
KERNEL first_lane(float* r, const float* x) { r[X] = __shfl_sync(~0u, x[X], 0); }
KERNEL low_halves(unsigned* r, const unsigned* x) {
    __shared__ unsigned s[32];
    s[T] = x[X];
    __syncthreads();
    r[X] = s[31 - T] & 0xffff;
}

// Values that their own thread discards.
KERNEL times_zero(int* r, const volatile int* x, int n) { r[X] += x[X] * max(n - X, 0); }
KERNEL and_too_late(float* r, Eager x, int n) { if (x[X] > 0 && X < n) r[X] = 1; }
KERNEL and_much_too_late(float* r, Eager x, const volatile int* on, int n) {
    if (x[X] > 0 && *on && X < n) r[X] = 1;
}
KERNEL run_ends(float* r, Eager x, int n) {
    if (X < n && (x[X] != x[X + 1] || X == n - 1)) r[X] = 1;
}
KERNEL funnel(unsigned* r, const unsigned* x, int skew) {
    r[X] = __funnelshift_r(x[X], x[X + 1], 8 * skew);
}
KERNEL permuted(unsigned* r, const unsigned* x, int skew) {
    r[X] = __byte_perm(x[X], x[X + 1], 0x3210 + 0x1111 * skew);
}
KERNEL odd_halves(half* r, const half* x, int n) {
    if (2 * X >= n) return;
    half2 v = ((half2*)x)[X];
    v = __hadd2(v, v);
    if (2 * X + 1 < n) ((half2*)r)[X] = v;
    else r[2 * X] = v.x;
}
KERNEL on_the_stack(float* r, const float* x, int n) {
    float kept[8];
    for (int k = 0; k < 8; ++k) kept[k] = x[k];
    r[0] = kept[n - 1];
}

// Types.
KERNEL looked_up(half* r, const half* x, const half* table) {
    r[X] = table[__half_as_ushort(x[X])];
}
KERNEL any_input(float* r, const unsigned* x, int is_float) {
    unsigned bits = x[X];
    r[X] = is_float ? 2 * __uint_as_float(bits) : (float)(int)bits;
}
KERNEL any_output(unsigned* r, const float* x, int is_float) {
    float v = 2 * x[X];
    r[X] = is_float ? __float_as_uint(v) : (int)v;
}
KERNEL any_sum(unsigned* r, const unsigned* a, const unsigned* b, int is_float) {
    r[X] = is_float ? __float_as_uint(__uint_as_float(a[X]) + __uint_as_float(b[X])) : a[X] + b[X];
}
KERNEL copied_as_floats(float4* r, const float4* x) { r[X] = x[X]; }
KERNEL sign_flipped(unsigned* r) { r[X] ^= 1u << 31; }
KERNEL brain_pairs(nv_bfloat162* r) { r[X] = __hmul2(r[X], r[X]); }
KERNEL workspace(char* memory, int n) {
    ((float*)memory)[X] *= 2;
    atomicAdd((int*)(memory + 4 * n), 1);
}
struct Count { int n; };
struct Scale { float a; };
struct Wide { long long n; };
KERNEL small_structs(float* r, Count c, Scale s, Wide w) { if (X < c.n) r[X + w.n] *= s.a; }

// Addresses.
KERNEL at_cursor(float* r, const char* begin, const char* cursor) {
    *(float*)((char*)r + (size_t)cursor - (size_t)begin) = 1;
}
KERNEL from_the_end(float* r, const float* end, int n) { if (X < n) r[X] = 2 * end[-1 - X]; }
KERNEL until(float* r, float* end) { for (long i = X; i < end - r; i += 32) r[i] *= 2; }
KERNEL peeled(float* r, int n) {
    int head = min(n, int(-(size_t)r % 16 / 4)), quads = (n - head) / 4;
    if (X < head) r[X] = 1;
    if (X < quads) ((float4*)(r + head))[X] = make_float4(1, 1, 1, 1);
    if (head + 4 * quads + X < n) r[head + 4 * quads + X] = 1;
}
KERNEL stepped(float* r, const float* x, long step) { r[X] = 2 * x[X * step]; }
KERNEL wraps(float* r, unsigned first, unsigned n) { if (X + first < n) r[X + first] = 1; }
KERNEL waits_first(float* r, const volatile int* go) {
    while (!*go) {}
    r[X] = 1;
}
KERNEL per_processor(float* r) {
    unsigned id, count;
    asm("mov.u32 %0, %%smid; mov.u32 %1, %%nsmid;" : "=r"(id), "=r"(count));
    if (count <= 4) r[id + 64] = 1;
}
KERNEL fills_shared(float* r) {
    extern __shared__ float tile[];
    unsigned bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    for (unsigned i = T; i < bytes / 4; i += 32) tile[i] = 1;
    __syncthreads();
    if (bytes) r[X] = tile[0];
}
KERNEL tiles(float* r, const float* x, int n) {
    auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());
    float v = X < n ? x[X] : 0;
    for (int d = 4; d; d /= 2) v += tile.shfl_down(v, d);
    if (tile.thread_rank() == 0) r[tile.meta_group_rank()] = v;
}
KERNEL neighbour(float* r) {
#if __CUDA_ARCH__ >= 900
    __shared__ float s[32];
    auto cluster = cooperative_groups::this_cluster();
    cluster.map_shared_rank(s, cluster.num_blocks() - 1 - cluster.block_rank())[T] = 1;
    cluster.sync();
    r[cluster.thread_rank()] = s[T];
#endif
}
