// The attention's arguments. Point indices are global across the batch.
#pragma once

#include <common.cuh>

struct Edge {
    int query, support;
};

struct Graph {
    const Point *query_xyz, *support_xyz;
    const int* neighbours;
    int total_query_count, query_count, support_count, neighbour_count;

    // Tiles are padded with copies of the last query and of the last neighbour.
    __device__ Edge get_edge(int query, int slot) const {
        query = min(query, total_query_count - 1);
        const int neighbour = neighbours[(size_t)query * neighbour_count + min(slot, neighbour_count - 1)];
        return {query, query / query_count * support_count + clamp_index(neighbour, support_count)};
    }

    __device__ Point compute_offset(Edge edge) const {
        const Point from = support_xyz[edge.support], to = query_xyz[edge.query];
        return {to.x - from.x, to.y - from.y, to.z - from.z};
    }
};

struct Features {
    const FEATURE *q, *k, *v;
    FEATURE* result;
    size_t result_stride;
};

// Linear, relu, linear, with weights as (out, in).
struct Mlp {
    const FEATURE *w1, *b1, *w2, *b2;
};

template <typename T>
__device__ inline const T* get_row(const T* features, int point) {
    return features + (size_t)point * CHANNELS;
}
