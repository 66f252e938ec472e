// Inverse-distance interpolation from three neighbours, with one warp per query.
// Weights can be as large as 1e8, so they are float32 for every feature type.
#include <common.cuh>

constexpr int NEIGHBOUR_COUNT = 3;
constexpr float EPSILON = 1e-8f;

extern "C" __global__ void __launch_bounds__(THREADS)
    interpolate(const Point* __restrict__ query, const Point* __restrict__ support,
                const FEATURE* __restrict__ features, const int* __restrict__ neighbours,
                FEATURE* __restrict__ output, int batch_size, int query_count, int support_count,
                int channel_count) {
    const int row = blockIdx.x * (THREADS / WARP_SIZE) + threadIdx.x / WARP_SIZE;
    if (row >= batch_size * query_count) return;
    const size_t first_support = (size_t)(row / query_count) * support_count;

    const FEATURE* sources[NEIGHBOUR_COUNT];
    float weights[NEIGHBOUR_COUNT], weight_sum = 0;
#pragma unroll
    for (int slot = 0; slot < NEIGHBOUR_COUNT; ++slot) {
        const int index = neighbours[(size_t)row * NEIGHBOUR_COUNT + slot];
        const size_t neighbour = first_support + clamp_index(index, support_count);
        sources[slot] = features + neighbour * channel_count;
        weights[slot] = 1 / (compute_squared_distance(query[row], support[neighbour]) + EPSILON);
        weight_sum += weights[slot];
    }
#pragma unroll
    for (int slot = 0; slot < NEIGHBOUR_COUNT; ++slot) weights[slot] /= weight_sum;

#pragma unroll 4
    for (int channel = threadIdx.x % WARP_SIZE; channel < channel_count; channel += WARP_SIZE) {
        float sum = 0;
#pragma unroll
        for (int slot = 0; slot < NEIGHBOUR_COUNT; ++slot) {
            sum += weights[slot] * to_float(sources[slot][channel]);
        }
        store(output[(size_t)row * channel_count + channel], sum);
    }
}
