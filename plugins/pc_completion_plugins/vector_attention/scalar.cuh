// Attention in scalar float32 arithmetic, for any GPU and any widths. A block processes a tile of 64 edges,
// whose activations stay in shared memory. Its threads form a 16 x 16 grid: thread (row, column) computes
// every 16th edge from `row` and every 16th channel from `column`.
#pragma once

#include <inputs.cuh>

constexpr int BLOCK_SIDE = 16;
constexpr int TILE_EDGES = 64;
constexpr int THREAD_EDGES = TILE_EDGES / BLOCK_SIDE;
constexpr int THREAD_CHANNELS = (CHANNELS + BLOCK_SIDE - 1) / BLOCK_SIDE;
constexpr int CHUNK_SIZE = 64;  // Hidden units computed and consumed per iteration.
constexpr int BLOCKS_PER_MULTIPROCESSOR = CHANNELS <= 64 ? 2 : 1;
static_assert(THREADS == BLOCK_SIDE * BLOCK_SIDE);

// Four floats of padding per row put adjacent edges in different banks.
struct Tile {
    float inputs[TILE_EDGES][THREAD_CHANNELS * BLOCK_SIDE + 4];
    float hidden[TILE_EDGES][CHUNK_SIZE + 4];
};

__device__ inline int get_edge_index(int index) { return index * BLOCK_SIDE + threadIdx.x % BLOCK_SIDE; }
__device__ inline int get_channel_index(int index) { return index * BLOCK_SIDE + threadIdx.x / BLOCK_SIDE; }

// Loads four weights of a (ROWS, COLUMNS) matrix. Out-of-range elements are zero.
template <int ROWS, int COLUMNS>
__device__ inline Quad<float> load_weights(const FEATURE* matrix, int row, int column) {
    Quad<float> quad = {};
    if (ROWS % CHUNK_SIZE && row >= ROWS) return quad;
    if (COLUMNS % CHUNK_SIZE && column >= COLUMNS) return quad;
    if constexpr (COLUMNS % 4 == 0) {
        quad = load_quad(matrix + row * COLUMNS + column);
    } else {
#pragma unroll
        for (int step = 0; step < 4; ++step) {
            if (column + step < COLUMNS) quad.values[step] = to_float(matrix[row * COLUMNS + column + step]);
        }
    }
    return quad;
}

template <int ROWS, int OUTPUTS>
__device__ inline void initialise_from_bias(float (&sums)[OUTPUTS][THREAD_EDGES], const FEATURE* bias,
                                            int first_row) {
#pragma unroll
    for (int output = 0; output < OUTPUTS; ++output) {
        const int row = first_row + get_channel_index(output);
#pragma unroll
        for (int edge = 0; edge < THREAD_EDGES; ++edge)
            sums[output][edge] = row < ROWS ? to_float(bias[row]) : 0;
    }
}

// Adds the product of DEPTH activations with the submatrix at (first_row, first_column).
template <int ROWS, int COLUMNS, int DEPTH, int OUTPUTS, int STRIDE>
__device__ inline void accumulate(float (&sums)[OUTPUTS][THREAD_EDGES],
                                  const float (&activations)[TILE_EDGES][STRIDE], const FEATURE* matrix,
                                  int first_row, int first_column) {
#pragma unroll 2
    for (int depth = 0; depth < DEPTH; depth += 4) {
        Quad<float> inputs[THREAD_EDGES];
#pragma unroll
        for (int edge = 0; edge < THREAD_EDGES; ++edge)
            inputs[edge] = load_quad(&activations[get_edge_index(edge)][depth]);
#pragma unroll
        for (int output = 0; output < OUTPUTS; ++output) {
            const Quad<float> weights = load_weights<ROWS, COLUMNS>(
                matrix, first_row + get_channel_index(output), first_column + depth);
#pragma unroll
            for (int edge = 0; edge < THREAD_EDGES; ++edge) {
#pragma unroll
                for (int step = 0; step < 4; ++step) {
                    sums[output][edge] += weights.values[step] * inputs[edge].values[step];
                }
            }
        }
    }
}

// Applies the MLP to `tile.inputs`. On return, no thread is still reading the tile.
template <int INPUTS, int HIDDEN>
__device__ inline void run_mlp(Mlp mlp, Tile& tile, float (&outputs)[THREAD_CHANNELS][THREAD_EDGES]) {
    constexpr int THREAD_UNITS = ((HIDDEN < CHUNK_SIZE ? HIDDEN : CHUNK_SIZE) + BLOCK_SIDE - 1) / BLOCK_SIDE;
    initialise_from_bias<CHANNELS>(outputs, mlp.b2, 0);
    __syncthreads();
#pragma unroll 1
    for (int first = 0; first < HIDDEN; first += CHUNK_SIZE) {
        float units[THREAD_UNITS][THREAD_EDGES];
        initialise_from_bias<HIDDEN>(units, mlp.b1, first);
        accumulate<HIDDEN, INPUTS, INPUTS>(units, tile.inputs, mlp.w1, first, 0);
#pragma unroll
        for (int unit = 0; unit < THREAD_UNITS; ++unit) {
#pragma unroll
            for (int edge = 0; edge < THREAD_EDGES; ++edge) {
                tile.hidden[get_edge_index(edge)][get_channel_index(unit)] = fmaxf(units[unit][edge], 0);
            }
        }
        __syncthreads();
        accumulate<CHANNELS, HIDDEN, THREAD_UNITS * BLOCK_SIDE>(outputs, tile.hidden, mlp.w2, 0, first);
        __syncthreads();
    }
}

// One channel of one query, from its edges' weights in `tile.inputs` and values in `tile.hidden`.
__device__ inline float compute_weighted_sum(const Tile& tile, int first_edge, int neighbour_count,
                                             int column) {
    float max_logit = tile.inputs[first_edge][column], weight_sum = 0, sum = 0;
#pragma unroll 4
    for (int edge = first_edge; edge < first_edge + neighbour_count; ++edge)
        max_logit = fmaxf(max_logit, tile.inputs[edge][column]);
#pragma unroll 4
    for (int edge = first_edge; edge < first_edge + neighbour_count; ++edge) {
        const float weight =
            SOFTMAX ? fast_exp(tile.inputs[edge][column] - max_logit) : tile.inputs[edge][column];
        weight_sum += weight;
        sum += weight * tile.hidden[edge][column];
    }
    return SOFTMAX ? sum / weight_sum : sum;
}

__device__ inline void compute_attention(Graph graph, Features features, Mlp position_mlp, Mlp weight_mlp) {
    Tile& tile = *static_cast<Tile*>(get_shared_memory());
    const int tile_query_count = TILE_EDGES / graph.neighbour_count,
              first_query = blockIdx.x * tile_query_count;

    Edge edges[THREAD_EDGES];
#pragma unroll
    for (int edge = 0; edge < THREAD_EDGES; ++edge) {
        edges[edge] = graph.get_edge(first_query + get_edge_index(edge) / graph.neighbour_count,
                                     get_edge_index(edge) % graph.neighbour_count);
        if (get_channel_index(0) == 0) {
            const Point offset = graph.compute_offset(edges[edge]);
            *reinterpret_cast<Quad<float>*>(tile.inputs[get_edge_index(edge)]) = {
                {offset.x, offset.y, offset.z, 0}};
        }
    }

    float values[THREAD_CHANNELS][THREAD_EDGES], weights[THREAD_CHANNELS][THREAD_EDGES];
    run_mlp<3, POSITION_HIDDEN>(position_mlp, tile, values);
#pragma unroll
    for (int slot = 0; slot < THREAD_CHANNELS; ++slot) {
        const int channel = min(get_channel_index(slot), CHANNELS - 1);
#pragma unroll
        for (int edge = 0; edge < THREAD_EDGES; ++edge) {
            const auto [query, support] = edges[edge];
            const float q = to_float(get_row(features.q, query)[channel]);
            const float k = to_float(get_row(features.k, support)[channel]);
            tile.inputs[get_edge_index(edge)][get_channel_index(slot)] = q - k + values[slot][edge];
            values[slot][edge] += to_float(get_row(features.v, support)[channel]);
        }
    }
    run_mlp<CHANNELS, WEIGHT_HIDDEN>(weight_mlp, tile, weights);

#pragma unroll
    for (int slot = 0; slot < THREAD_CHANNELS; ++slot) {
#pragma unroll
        for (int edge = 0; edge < THREAD_EDGES; ++edge) {
            tile.inputs[get_edge_index(edge)][get_channel_index(0)] = weights[slot][edge];
            tile.hidden[get_edge_index(edge)][get_channel_index(0)] = values[slot][edge];
        }
        __syncthreads();
        const int column = threadIdx.x % BLOCK_SIDE, channel = slot * BLOCK_SIDE + column;
        for (int tile_query = threadIdx.x / BLOCK_SIDE; tile_query < tile_query_count;
             tile_query += BLOCK_SIDE) {
            if (first_query + tile_query < graph.total_query_count && channel < CHANNELS) {
                store(features.result[(first_query + tile_query) * features.result_stride + channel],
                      compute_weighted_sum(tile, tile_query * graph.neighbour_count, graph.neighbour_count,
                                           column));
            }
        }
        __syncthreads();
    }
}
