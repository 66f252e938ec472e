// Geometry and warp reductions that the kernels share.
#pragma once

#include <instructions.cuh>

constexpr int WARP_SIZE = 32;
constexpr unsigned FULL_MASK = 0xffffffffu;
constexpr int MAX_INT = 0x7fffffff;

struct Point {
    float x, y, z;
};

// Rounded after every step, with no fused multiply-add, so that ties match the reference exactly.
__device__ inline float compute_squared_distance(Point a, Point b) {
    const float x = a.x - b.x, y = a.y - b.y, z = a.z - b.z;
    return __fadd_rn(__fadd_rn(__fmul_rn(x, x), __fmul_rn(y, y)), __fmul_rn(z, z));
}

// An integer sort key: non-negative floats order like their bit patterns, and NaN orders last.
__device__ inline int compute_distance_key(Point a, Point b) {
    return __float_as_int(compute_squared_distance(a, b));
}

// TensorRT's builder may time a plugin on random bytes, which must not cause an out-of-bounds read.
__device__ inline int clamp_index(int index, int size) { return min(max(index, 0), size - 1); }

__device__ inline float to_float(float value) { return value; }
__device__ inline void store(float& destination, float value) { destination = value; }
__device__ inline void store(half& destination, float value) { destination = to_half(value); }

// Four adjacent values, read or written in one access.
template <typename T>
struct alignas(4 * sizeof(T)) Quad {
    T values[4];
};

template <typename T>
__device__ inline Quad<float> load_quad(const T* address) {
    const Quad<T> quad = *reinterpret_cast<const Quad<T>*>(address);
    return {{to_float(quad.values[0]), to_float(quad.values[1]), to_float(quad.values[2]),
             to_float(quad.values[3])}};
}

__device__ inline int reduce_warp_min(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(FULL_MASK, value);
#else
    for (int stride = WARP_SIZE / 2; stride > 0; stride /= 2) {
        value = min(value, __shfl_xor_sync(FULL_MASK, value, stride));
    }
    return value;
#endif
}

struct alignas(8) Candidate {
    int key, index;
};

// Returns, in every lane, the warp's candidate with the lowest key. Ties resolve to the lowest index.
__device__ inline Candidate reduce_warp_argmin(Candidate candidate) {
    const int key = reduce_warp_min(candidate.key);
    return {key, reduce_warp_min(candidate.key == key ? candidate.index : MAX_INT)};
}
