// The host implementation of the kernels' instructions.cuh, written from the PTX manual.
#pragma once

#ifdef __aarch64__
using HostHalf = __fp16;
#else
using HostHalf = _Float16;
#endif

struct half {
    unsigned short bits;
};

inline float to_float(half value) { return __builtin_bit_cast(HostHalf, value); }
inline half to_half(float value) { return __builtin_bit_cast(half, HostHalf(value)); }
inline float fast_exp(float value) { return expf(value); }
inline void* get_shared_memory() { return emulator::shared; }
inline unsigned pack_half2(float low, float high) {
    return to_half(low).bits | unsigned(to_half(high).bits) << 16;
}
inline unsigned pack_half2_relu(float low, float high) { return pack_half2(fmaxf(low, 0), fmaxf(high, 0)); }

inline void mma_m16n8k16(float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1, unsigned a2,
                         unsigned a3, unsigned b0, unsigned b1) {
    struct Fragments {
        float a[8], b[4];
    } fragments;
    const unsigned a[] = {a0, a1, a2, a3}, b[] = {b0, b1};
    for (int i = 0; i < 8; ++i) fragments.a[i] = to_float(half{(unsigned short)(a[i / 2] >> i % 2 * 16)});
    for (int i = 0; i < 4; ++i) fragments.b[i] = to_float(half{(unsigned short)(b[i / 2] >> i % 2 * 16)});
    const Fragments* lanes = emulator::gather_lanes(fragments);

    float* c[] = {&c0, &c1, &c2, &c3};
    for (int i = 0; i < 4; ++i) {
        const int row = threadIdx.x % 32 / 4 + i / 2 * 8, column = threadIdx.x % 4 * 2 + i % 2;
        for (int k = 0; k < 16; ++k) {
            const float left = lanes[row % 8 * 4 + k % 8 / 2].a[k % 2 + row / 8 * 2 + k / 8 * 4];
            const float right = lanes[column * 4 + k % 8 / 2].b[k % 2 + k / 8 * 2];
            *c[i] += left * right;
        }
    }
}
