/* A kernel's attributes and occupancy. The arithmetic is that of NVIDIA's cuda_occupancy.h. */
#include "recording.h"

#include <cuda_occupancy.h>

#define DEVICE(name) device_attribute(function->device, CU_DEVICE_ATTRIBUTE_##name)
#define KERNEL(name) function->symbol->attributes[CU_FUNC_ATTRIBUTE_##name]

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
    ENTER(FAULTS, attrib, hfunc);
    FIND(function, FUNCTION, hfunc);
    REQUIRE(attrib < CU_FUNC_ATTRIBUTE_MAX);
    *pi = function->symbol->attributes[attrib];
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    ENTER(FAULTS, hfunc, attrib, value);
    FIND(function, FUNCTION, hfunc);
    REQUIRE(attrib >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && attrib < CU_FUNC_ATTRIBUTE_MAX);
    REQUIRE(attrib != CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET);
    if (attrib == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) REQUIRE(value >= -1 && value <= 100);
    else REQUIRE(value >= 0);
    if (attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        REQUIRE(value <= DEVICE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) - KERNEL(SHARED_SIZE_BYTES));
    function->symbol->attributes[attrib] = value;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction hfunc, CUfunc_cache config) {
    ENTER(FAULTS, hfunc, config);
    FIND(function, FUNCTION, hfunc);
    REQUIRE(config <= CU_FUNC_CACHE_PREFER_EQUAL);
    return CUDA_SUCCESS;
}

#if POSED_VERSION >= 12040
CUresult cuFuncGetParamInfo(CUfunction func, size_t paramIndex, size_t *paramOffset, size_t *paramSize) {
    ENTER(FAULTS, func, paramIndex);
    FIND(function, FUNCTION, func);
    if (paramIndex >= function->symbol->param_count)
        return refuse(CUDA_ERROR_INVALID_VALUE, "The parameter index is past the last one");
    *paramOffset = function->symbol->params[paramIndex].offset;
    if (paramSize) *paramSize = function->symbol->params[paramIndex].size;
    return CUDA_SUCCESS;
}
#endif

int blocks_per_sm(const Object *function, int block_size, size_t dynamic_shared) {
    if (block_size > KERNEL(MAX_THREADS_PER_BLOCK)) return 0;
    cudaOccDeviceProp device = {
        .computeMajor = DEVICE(COMPUTE_CAPABILITY_MAJOR),
        .computeMinor = DEVICE(COMPUTE_CAPABILITY_MINOR),
        .maxThreadsPerBlock = DEVICE(MAX_THREADS_PER_BLOCK),
        .maxThreadsPerMultiprocessor = DEVICE(MAX_THREADS_PER_MULTIPROCESSOR),
        .regsPerBlock = DEVICE(MAX_REGISTERS_PER_BLOCK),
        .regsPerMultiprocessor = DEVICE(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .warpSize = DEVICE(WARP_SIZE),
        .sharedMemPerBlock = DEVICE(MAX_SHARED_MEMORY_PER_BLOCK),
        .sharedMemPerMultiprocessor = DEVICE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .numSms = DEVICE(MULTIPROCESSOR_COUNT),
        .sharedMemPerBlockOptin = DEVICE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .reservedSharedMemPerBlock = DEVICE(RESERVED_SHARED_MEMORY_PER_BLOCK),
    };
    cudaOccFuncAttributes kernel = {
        .maxThreadsPerBlock = KERNEL(MAX_THREADS_PER_BLOCK),
        .numRegs = KERNEL(NUM_REGS),
        .sharedSizeBytes = KERNEL(SHARED_SIZE_BYTES),
        .shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN,
        .maxDynamicSharedSizeBytes = KERNEL(MAX_DYNAMIC_SHARED_SIZE_BYTES),
        .numBlockBarriers = 1,
    };
    cudaOccDeviceState state = {.carveoutConfig = KERNEL(PREFERRED_SHARED_MEMORY_CARVEOUT)};
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, block_size, dynamic_shared))
        return 0;
    return result.activeBlocksPerMultiprocessor;
}

#define CURRENT_FUNCTION(handle) FIND(function, FUNCTION, handle); TRY(check_current(function))

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *numBlocks, CUfunction func, int blockSize, size_t dynamicSMemSize, unsigned int flags) {
    ENTER(IN_CONTEXT, func, blockSize, dynamicSMemSize, flags);
    CURRENT_FUNCTION(func);
    REQUIRE(blockSize > 0 && flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE);
    *numBlocks = blocks_per_sm(function, blockSize, dynamicSMemSize);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t *dynamicSmemSize, CUfunction func, int numBlocks,
                                                 int blockSize) {
    ENTER(IN_CONTEXT, func, numBlocks, blockSize);
    CURRENT_FUNCTION(func);
    REQUIRE(numBlocks > 0 && blockSize > 0 && blocks_per_sm(function, blockSize, 0) >= numBlocks);
    size_t size = 0;
    for (size_t step = 1 << 20; step; step /= 2)
        if (blocks_per_sm(function, blockSize, size + step) >= numBlocks) size += step;
    *dynamicSmemSize = size;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(
    int *minGridSize, int *blockSize, CUfunction func, CUoccupancyB2DSize blockSizeToDynamicSMemSize,
    size_t dynamicSMemSize, int blockSizeLimit, unsigned int flags) {
    ENTER(IN_CONTEXT, func, dynamicSMemSize, blockSizeLimit, flags);
    CURRENT_FUNCTION(func);
    REQUIRE(blockSizeLimit >= 0 && flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE);
    int limit = MIN(blockSizeLimit ? blockSizeLimit : 1024, KERNEL(MAX_THREADS_PER_BLOCK)), best = 0;
    *minGridSize = *blockSize = 0;
    for (int aligned = ROUND_UP(limit, 32); aligned; aligned -= 32) {
        int size = MIN(aligned, limit);
        if (blockSizeToDynamicSMemSize) {
            pthread_mutex_unlock(&big_lock); /* The callback may call the driver. */
            dynamicSMemSize = blockSizeToDynamicSMemSize(size);
            pthread_mutex_lock(&big_lock);
            TRY(find(FUNCTION, func, &function));
        }
        int blocks = blocks_per_sm(function, size, dynamicSMemSize);
        if (blocks * size <= best) continue;
        best = blocks * size;
        *blockSize = size;
        *minGridSize = blocks * DEVICE(MULTIPROCESSOR_COUNT);
    }
    return CUDA_SUCCESS;
}

int max_cluster_size(const Symbol *kernel) {
    return kernel->attributes[CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] ? 16 : 8;
}

/* Gives the config's cluster, else the kernel's own, else zeros. */
CUresult cluster_of(const Symbol *kernel, const CUlaunchConfig *config, unsigned dims[3]) {
    size_t size = 3 * sizeof *dims;
    memcpy(dims, &kernel->attributes[CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH], size);
    for (unsigned i = 0; i < config->numAttrs; i++) {
        if (config->attrs[i].id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) continue;
        if (dims[0] && memcmp(dims, &config->attrs[i].value.clusterDim, size))
            return refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "The cluster is not the kernel's own");
        memcpy(dims, &config->attrs[i].value.clusterDim, size);
    }
    if ((uint64_t)dims[0] * dims[1] * dims[2] > (uint64_t)max_cluster_size(kernel))
        return refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, "The cluster is too large");
    return CUDA_SUCCESS;
}

static int blocks_on_device(const Object *function, const CUlaunchConfig *config) {
    int threads = config->blockDimX * config->blockDimY * config->blockDimZ;
    return blocks_per_sm(function, threads, config->sharedMemBytes) * DEVICE(MULTIPROCESSOR_COUNT);
}

CUresult cuOccupancyMaxActiveClusters(int *numClusters, CUfunction func, const CUlaunchConfig *config) {
    ENTER(IN_CONTEXT, func, config->hStream);
    CURRENT_FUNCTION(func);
    if (!DEVICE(CLUSTER_LAUNCH)) return CUDA_ERROR_NOT_SUPPORTED;
    unsigned dims[3];
    TRY(cluster_of(function->symbol, config, dims));
    int size = dims[0] * dims[1] * dims[2];
    *numClusters = size ? blocks_on_device(function, config) / size : 0; /* The real driver's 0. */
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialClusterSize(int *clusterSize, CUfunction func, const CUlaunchConfig *config) {
    ENTER(IN_CONTEXT, func, config->hStream);
    CURRENT_FUNCTION(func);
    if (!DEVICE(CLUSTER_LAUNCH)) return CUDA_ERROR_NOT_SUPPORTED;
    int own = KERNEL(REQUIRED_CLUSTER_WIDTH) * KERNEL(REQUIRED_CLUSTER_HEIGHT) * KERNEL(REQUIRED_CLUSTER_DEPTH);
    *clusterSize = !blocks_on_device(function, config) ? 0 : own ? own : max_cluster_size(function->symbol);
    return CUDA_SUCCESS;
}
