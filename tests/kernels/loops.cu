// Loops that wait for a parameter named `flag`, and loops that only look as if they waited.
#define KERNEL extern "C" __global__ void
#define T threadIdx.x

KERNEL take_and_sleep(int *flag, int *out, int turn) {
  while (atomicCAS(flag + T, turn, turn + 1) != turn) __nanosleep(100);
  *out = 1;
}

KERNEL swap_and_sleep(int *flag, int *out) {
  while (!atomicExch(flag, 0)) __nanosleep(100);
  *out = 1;
}

KERNEL work_until_stopped(int *flag, const float *in, float *out, int n) {
  while (!*flag) {
    for (int i = 0; i < n; i++)
      if (in[i] > 0) out[i] += in[i];
    __threadfence_system();
  }
}

KERNEL rounds(char *flag, char *out, int at, int n) {
  for (int i = 1; i < n; i++) {
    while (flag[at] < i) __threadfence_system();
    out[at + i] = 1;
  }
}

// This has a backward branch, but no loop.
KERNEL unlikely(const int *a, const float *b, float *out) {
  if (__builtin_expect(a[T] < 0, 0)) {
    if (b[T] > 0) out[0] = 1;
    else out[1] = 2;
  } else if (b[T + 1] > 3) {
    out[2] = b[7];
  }
  out[T + 3] = 1;
}

KERNEL retry_update(int *best, const float *in) {
  float value = in[T];
  int old;
  do old = *best;
  while (atomicCAS(best, old, __float_as_int(fmaxf(value, __int_as_float(old)))) != old);
}

KERNEL grow(float *x, const float *limit, float *steps) {
  while (x[T] < limit[T]) x[T] *= 2, steps[T] += 1;
}

KERNEL grow_indirectly(int **x, const int *limit) {
  while (*x[T] < *limit) ++*x[T];
}

KERNEL queue(int *next, const int *count, const int *kinds, float *out) {
  __shared__ int job;
  for (;;) {
    if (!T) job = atomicAdd(next, 1);
    __syncthreads();
    if (job >= *count) break;
    if (kinds[job]) out[job * 32 + T] = 1;
    __syncthreads();
  }
}

KERNEL lock(int *mutex, int *out) {
  while (atomicExch(mutex, 1)) __nanosleep(100);
  ++*out;
  __threadfence();
  atomicExch(mutex, 0);
}

KERNEL follow_list(const int *next, int *last) {
  int at = T;
  while (next[at] >= 0) at = next[at];
  last[T] = at;
}
