// Exhaustive k nearest neighbours. The support points are distributed over the lanes of a warp, so one
// small cloud still occupies the GPU, and no distance is written to memory.
#include <common.cuh>

// Selection for k = 1. A warp processes QUERIES_PER_WARP queries, which share every load.
struct RunningMinimum {
    Candidate best = {MAX_INT, 0};

    __device__ void update(Candidate candidate, int) {
        if (candidate.key < best.key) best = candidate;
    }

    __device__ void write(int* neighbours, int) const {
        const int index = reduce_warp_argmin(best).index;
        if (threadIdx.x % WARP_SIZE == 0) *neighbours = index;
    }
};

// Selection for k > 1: a sorted list distributed over the warp. Entry p is in slot p / 32 of lane p % 32.
template <int SLOTS>
struct SortedList {
    Candidate entries[SLOTS];
    int threshold_key = MAX_INT;

    __device__ SortedList() {
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) entries[slot] = {MAX_INT, 0};
    }

    // Candidates arrive in index order and are inserted after equal keys, so ties keep the lowest index.
    __device__ void update(Candidate candidate, int neighbour_count) {
        const int lane = threadIdx.x % WARP_SIZE;
        while (const unsigned pending_lanes = __ballot_sync(FULL_MASK, candidate.key < threshold_key)) {
            const int source = __ffs(pending_lanes) - 1;
            insert(shuffle_candidate(candidate, source));
            if (lane == source) candidate.key = MAX_INT;
            threshold_key = __shfl_sync(FULL_MASK, entries[SLOTS - 1].key, (neighbour_count - 1) % WARP_SIZE);
        }
    }

    __device__ void write(int* neighbours, int neighbour_count) const {
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const int position = slot * WARP_SIZE + threadIdx.x % WARP_SIZE;
            if (position < neighbour_count) neighbours[position] = entries[slot].index;
        }
    }

   private:
    __device__ static Candidate shuffle_candidate(Candidate candidate, int lane) {
        return {__shfl_sync(FULL_MASK, candidate.key, lane), __shfl_sync(FULL_MASK, candidate.index, lane)};
    }

    __device__ void insert(Candidate candidate) {
        const int lane = threadIdx.x % WARP_SIZE;
        Candidate carry = candidate;
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            // Lane 0 receives this slot's last entry, which precedes the next slot's first.
            const Candidate rotated = shuffle_candidate(entries[slot], (lane + WARP_SIZE - 1) % WARP_SIZE);
            const Candidate predecessor = lane == 0 ? carry : rotated;
            carry = rotated;
            if (entries[slot].key > candidate.key) {
                entries[slot] = predecessor.key > candidate.key ? predecessor : candidate;
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    nearest_neighbours(const Point* __restrict__ query, const Point* __restrict__ support,
                       int* __restrict__ neighbours, int query_count, int support_count,
                       int neighbour_count) {
    constexpr int QUERIES_PER_BLOCK = THREADS / WARP_SIZE * QUERIES_PER_WARP;
    const int blocks_per_cloud = (query_count + QUERIES_PER_BLOCK - 1) / QUERIES_PER_BLOCK;
    const size_t cloud = blockIdx.x / blocks_per_cloud;
    const int first_query =
        blockIdx.x % blocks_per_cloud * QUERIES_PER_BLOCK + threadIdx.x / WARP_SIZE * QUERIES_PER_WARP;
    if (first_query >= query_count) return;
    query += cloud * query_count;
    support += cloud * support_count;

    Point query_points[QUERIES_PER_WARP];
    SELECTION selections[QUERIES_PER_WARP];
#pragma unroll
    for (int slot = 0; slot < QUERIES_PER_WARP; ++slot)
        query_points[slot] = query[min(first_query + slot, query_count - 1)];

    const int lane = threadIdx.x % WARP_SIZE;
    Point next = support[min(lane, support_count - 1)];
    for (int start = 0; start < support_count; start += WARP_SIZE) {
        const Point point = next;
        const int index = start + lane;
        next = support[min(index + WARP_SIZE, support_count - 1)];
#pragma unroll
        for (int slot = 0; slot < QUERIES_PER_WARP; ++slot) {
            const int key = index < support_count ? compute_distance_key(query_points[slot], point) : MAX_INT;
            selections[slot].update({key, index}, neighbour_count);
        }
    }

#pragma unroll
    for (int slot = 0; slot < QUERIES_PER_WARP; ++slot) {
        if (first_query + slot < query_count) {
            selections[slot].write(neighbours + (cloud * query_count + first_query + slot) * neighbour_count,
                                   neighbour_count);
        }
    }
}
