// Farthest point sampling, with one block per cloud because every sample depends on the previous one.
// A sample costs one barrier. A thread keeps POINTS_PER_THREAD points in registers; the distances of any
// further points are stored in `overflow`.
#include <common.cuh>

constexpr int WARP_COUNT = THREADS / WARP_SIZE;
constexpr int FIRST_OVERFLOW = THREADS * POINTS_PER_THREAD;
constexpr int INFINITY_KEY = 0x7f800000;
constexpr int EXCLUDED_KEY = -1;
constexpr float ORIGIN_SQUARED_RADIUS = 1e-3f;

__device__ inline int compute_initial_key(Point point, bool skip_origin) {
    const bool skipped = skip_origin && compute_squared_distance(point, {0, 0, 0}) <= ORIGIN_SQUARED_RADIUS;
    return skipped ? EXCLUDED_KEY : INFINITY_KEY;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    farthest_point_sampling(const Point* __restrict__ points, int* __restrict__ sample_indices,
                            int* __restrict__ overflow, int point_count, int sample_count, int skip_origin) {
    const int thread = threadIdx.x;
    points += (size_t)blockIdx.x * point_count;
    sample_indices += (size_t)blockIdx.x * sample_count;
    overflow += (size_t)blockIdx.x * max(point_count - FIRST_OVERFLOW, 0);

    // min_keys holds the key of every point's distance to its nearest sample so far.
    Point thread_points[POINTS_PER_THREAD];
    int min_keys[POINTS_PER_THREAD];
#pragma unroll
    for (int slot = 0; slot < POINTS_PER_THREAD; ++slot) {
        const int index = slot * THREADS + thread;
        thread_points[slot] = points[min(index, point_count - 1)];
        min_keys[slot] =
            index < point_count ? compute_initial_key(thread_points[slot], skip_origin) : EXCLUDED_KEY;
    }
#pragma unroll 1
    for (int index = FIRST_OVERFLOW + thread; HAS_OVERFLOW && index < point_count; index += THREADS) {
        overflow[index - FIRST_OVERFLOW] = compute_initial_key(points[index], skip_origin);
    }

    int selected_index = 0;
    if (thread == 0) sample_indices[0] = selected_index;
    for (int step = 1; step < sample_count; ++step) {
        const Point sample = points[selected_index];
        int max_key = EXCLUDED_KEY, max_slot = 0;
#pragma unroll
        for (int slot = 0; slot < POINTS_PER_THREAD; ++slot) {
            min_keys[slot] = min(min_keys[slot], compute_distance_key(thread_points[slot], sample));
            if (min_keys[slot] > max_key) max_key = min_keys[slot], max_slot = slot;
        }
        int max_index = max_slot * THREADS + thread;
#pragma unroll 4
        for (int index = FIRST_OVERFLOW + thread; HAS_OVERFLOW && index < point_count; index += THREADS) {
            int& min_key = overflow[index - FIRST_OVERFLOW];
            min_key = min(min_key, compute_distance_key(points[index], sample));
            if (min_key > max_key) max_key = min_key, max_index = index;
        }

        // Double-buffered, so that a fast warp cannot overwrite candidates that a slow warp has not read.
        Candidate* warp_candidates = static_cast<Candidate*>(get_shared_memory()) + step % 2 * WARP_COUNT;
        const Candidate warp_candidate = reduce_warp_argmin({-max_key, max_index});
        if (thread % WARP_SIZE == 0) warp_candidates[thread / WARP_SIZE] = warp_candidate;
        __syncthreads();
        selected_index = reduce_warp_argmin(warp_candidates[thread % WARP_COUNT]).index;
        if (thread == 0) sample_indices[step] = selected_index;
    }
}
