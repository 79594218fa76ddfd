// With callee.cu, a program that ends with status 0 only if its kernel ran.
#include "caller.cu"

int main() {
  float value = 3, *device = nullptr;
  cudaMalloc((void **)&device, sizeof value);
  cudaMemcpy(device, &value, sizeof value, cudaMemcpyHostToDevice);
  apply<<<1, 1>>>(device, 0.5f);
  cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost);
  return value == 27.5f ? 0 : 1;
}
