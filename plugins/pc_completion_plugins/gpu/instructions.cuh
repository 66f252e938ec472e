// All of the project's inline PTX. NVRTC ships no headers, so float16 is defined here too.
// tests/plugins/emulator has a host implementation of this file, which runs the kernels on a CPU.
#pragma once

struct half {
    unsigned short bits;
};

__device__ inline float to_float(half value) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
}

__device__ inline half to_half(float value) {
    half result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
}

// exp(value), for value <= 0.
__device__ inline float fast_exp(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value * 1.44269504f));
    return result;
}

// The block's dynamic shared memory, aligned to 16 bytes.
__device__ inline void* get_shared_memory() {
    extern __shared__ uint4 block_memory[];
    return block_memory;
}

#if __CUDA_ARCH__ >= 800

// Packs two float16 values into one register. PTX takes the high operand first.
__device__ inline unsigned pack_half2(float low, float high) {
    unsigned result;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
    return result;
}

__device__ inline unsigned pack_half2_relu(float low, float high) {
    unsigned result;
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
    return result;
}

// One warp adds a (16 x 16) times b (16 x 8) to c (16 x 8). With g = lane / 4 and t = lane % 4:
//   a0 = A[g][2t, 2t+1]   a1 = A[g+8][2t, 2t+1]   a2 = A[g][2t+8, 2t+9]   a3 = A[g+8][2t+8, 2t+9]
//   b0 = B[2t, 2t+1][g]   b1 = B[2t+8, 2t+9][g]
//   c0, c1 = C[g][2t, 2t+1]   c2, c3 = C[g+8][2t, 2t+1]
__device__ inline void mma_m16n8k16(float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1,
                                    unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

#endif
