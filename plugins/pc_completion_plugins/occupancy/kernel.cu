// One occupancy field, with one thread per query. reference.py gives the layout of a seed's row.
#include <common.cuh>

constexpr int FIELD_WIDTH = 3 + 6 * HALF_SPACE_COUNT;
constexpr float MAX_FLOAT = 3.4e38f;

extern "C" __global__ void __launch_bounds__(THREADS)
    evaluate_occupancy(const float* __restrict__ field, const Point* __restrict__ queries,
                       float* __restrict__ logits, int seed_count, int query_count) {
    const int query_index = blockIdx.x * THREADS + threadIdx.x;
    if (query_index >= query_count) return;
    const Point query = queries[query_index];

    // An insertion sort with constant indices, which stays in registers.
    Candidate nearest[NEIGHBOUR_COUNT];
#pragma unroll
    for (int rank = 0; rank < NEIGHBOUR_COUNT; ++rank) nearest[rank] = {MAX_INT, -1};
    for (int seed = 0; seed < seed_count; ++seed) {
        const float* row = field + seed * FIELD_WIDTH;
        Candidate candidate = {compute_distance_key(query, {row[0], row[1], row[2]}), seed};
        bool is_inserted = false;
#pragma unroll
        for (int rank = 0; rank < NEIGHBOUR_COUNT; ++rank) {
            const Candidate ranked = nearest[rank];
            is_inserted |= candidate.key < ranked.key;
            nearest[rank] = is_inserted ? candidate : ranked;
            candidate = is_inserted ? ranked : candidate;
        }
    }

    // The softmax is accumulated in one pass, relative to the highest score so far.
    float max_score = -MAX_FLOAT, weight_sum = 0, weighted_sum = 0;
#pragma unroll
    for (int rank = 0; rank < NEIGHBOUR_COUNT; ++rank) {
        if (nearest[rank].index < 0) continue;
        const float* row = field + nearest[rank].index * FIELD_WIDTH;
        const float x = OFFSET_SCALE * (query.x - row[0]), y = OFFSET_SCALE * (query.y - row[1]),
                    z = OFFSET_SCALE * (query.z - row[2]);
        float logit = 0, score = -DISTANCE_WEIGHT * sqrtf(x * x + y * y + z * z + 1e-6f);
#pragma unroll 4
        for (int column = 3; column < 3 + HALF_SPACE_COUNT; ++column) {
            const float* values = row + column;
            const float hidden = fmaxf(values[0] * x + values[HALF_SPACE_COUNT] * y +
                                           values[2 * HALF_SPACE_COUNT] * z + values[3 * HALF_SPACE_COUNT],
                                       0.0f);
            logit += hidden * values[4 * HALF_SPACE_COUNT];
            score += hidden * values[5 * HALF_SPACE_COUNT];
        }
        const float new_max_score = fmaxf(max_score, score);
        const float decay = fast_exp(max_score - new_max_score), weight = fast_exp(score - new_max_score);
        weight_sum = decay * weight_sum + weight;
        weighted_sum = decay * weighted_sum + weight * logit;
        max_score = new_max_score;
    }
    logits[query_index] = weighted_sum / weight_sum;
}
