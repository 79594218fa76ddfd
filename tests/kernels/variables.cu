// Kernels that use their module's variables by name, or wait for a flag.
__constant__ float weight;
__device__ float total;
__device__ int stop;

extern "C" __global__ void read_weight(float *out) { *out = weight; }

extern "C" __global__ void write_total(float value) { total = value; }

extern "C" __global__ void set_flag(int *flag) { *flag = 1; }

// It gives up after about five seconds, and then leaves 0 in `was_stopped`.
__device__ __forceinline__ void wait_for(const volatile int *flag, int *was_stopped) {
  for (long long start = clock64(); !*flag && clock64() - start < 10000000000;) {}
  *was_stopped = *flag;
}

extern "C" __global__ void wait_for_stop(int *was_stopped) { wait_for(&stop, was_stopped); }

extern "C" __global__ void wait_for_flag(const int *flag, int *was_stopped) {
  wait_for(flag, was_stopped);
}

// These two never give up.
extern "C" __global__ void take_flag(int *flag, int *was_stopped) {
  while (atomicCAS_system(flag, 1, 2) != 1) {}
  *was_stopped = 1;
}

extern "C" __global__ void fence_for_flag(int *flag, int *was_stopped) {
  while (!*flag) __threadfence_system();
  *was_stopped = 1;
}

struct Job {
  const int *flag;
  int *was_stopped;
};

extern "C" __global__ void wait_for_job(Job job) { wait_for(job.flag, job.was_stopped); }

extern "C" __global__ void wait_for_entry(int *const *flags, int *was_stopped) {
  wait_for(flags[0], was_stopped);
}
