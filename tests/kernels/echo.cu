// Kernels that copy the bytes of one argument out: NAME is extern "C", and typed_NAME is mangled.
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuComplex.h>

struct Padded { char tag; double value; };
struct Pair { int first, second; };
struct Large { unsigned char bytes[4000]; };
enum Mode { Fast, Exact };

__device__ __noinline__ void copy(unsigned char* out, const void* value, int size) {
    for (int i = 0; i < size; ++i) out[i] = static_cast<const unsigned char*>(value)[i];
}

#define BODY(T) (unsigned char* out, T value) { copy(out, &value, sizeof value); }
#define ECHO(NAME, T) extern "C" __global__ void NAME BODY(T) __global__ void typed_##NAME BODY(T)
// A struct is read where it lies, since a copy of it need not keep the padding.
#define ECHO_IN_PLACE(NAME, T) ECHO(NAME, const __grid_constant__ T)

ECHO(boolean, bool)
ECHO(i8, signed char)
ECHO(u8, unsigned char)
ECHO(i16, short)
ECHO(u16, unsigned short)
ECHO(i32, int)
ECHO(u32, unsigned int)
ECHO(i64, long long)
ECHO(u64, size_t)
ECHO(i128, __int128)
ECHO(f16, __half)
ECHO(bf16, __nv_bfloat16)
ECHO(f32, float)
ECHO(f64, double)
ECHO(c64, cuFloatComplex)
ECHO(c128, cuDoubleComplex)
ECHO(f32x3, float3)
ECHO(i32x4, int4)
ECHO(mode, Mode)
ECHO_IN_PLACE(padded, Padded)
ECHO(pair, Pair)
ECHO_IN_PLACE(large, Large)
ECHO_IN_PLACE(map, CUtensorMap)
ECHO(to_f32, float*)
ECHO(to_const_f32, const float*)
ECHO(to_i32, int*)
ECHO(to_i8, signed char*)
ECHO(to_bool, bool*)
ECHO(to_f16, __half*)
ECHO(to_bf16, __nv_bfloat16*)
ECHO(to_c64, cuFloatComplex*)
ECHO(to_f32x4, float4*)
ECHO(to_void, void*)
ECHO(to_char, char*)
ECHO(to_padded, Padded*)
ECHO(to_pointer, float**)
