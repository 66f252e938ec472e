// Vector attention with its per-edge MLPs kept on chip. blockIdx.y selects the output group.
#if TENSOR_CORES
#include <tensor_cores.cuh>
#else
#include <scalar.cuh>
#endif

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_MULTIPROCESSOR)
    vector_attention(const Point* __restrict__ query_xyz, const Point* __restrict__ support_xyz,
                     const FEATURE* __restrict__ q, const FEATURE* __restrict__ k,
                     const FEATURE* __restrict__ v, const int* __restrict__ neighbours,
                     const FEATURE* __restrict__ position_w1, const FEATURE* __restrict__ position_b1,
                     const FEATURE* __restrict__ position_w2, const FEATURE* __restrict__ position_b2,
                     const FEATURE* __restrict__ weight_w1, const FEATURE* __restrict__ weight_b1,
                     const FEATURE* __restrict__ weight_w2, const FEATURE* __restrict__ weight_b2,
                     FEATURE* __restrict__ result, int batch_size, int query_count, int support_count,
                     int neighbour_count) {
    const int first_channel = blockIdx.y * CHANNELS;
    const Graph graph = {query_xyz,   support_xyz,   neighbours,     batch_size * query_count,
                         query_count, support_count, neighbour_count};
    const Features features = {q, k, v, result + first_channel, gridDim.y * CHANNELS};
    const Mlp position_mlp = {position_w1, position_b1, position_w2, position_b2};
    const Mlp weight_mlp = {weight_w1, weight_b1, weight_w2 + first_channel * WEIGHT_HIDDEN,
                            weight_b2 + first_channel};
    compute_attention(graph, features, position_mlp, weight_mlp);
}
