// Attention on tensor cores, with float16 operands and float32 accumulators. A block copies the weights to
// shared memory once. A warp then runs both MLPs on 32 edges at a time in registers, because the output
// layout of one `mma` matches the input layout of the next.
//
// A warp is 8 groups of 4 lanes. A group holds 4 edges of one query, and GROUPS_PER_QUERY groups share a
// query, which takes PASSES iterations if it has more than 32 edges. A lane holds 4 adjacent channels of
// every 16-channel tile. `mma` interleaves channels; permuting the weights to match is free, and vectorises
// all loads.
#pragma once

#include <inputs.cuh>

constexpr int TILE_WIDTH = 16;
constexpr int CHANNEL_TILES = CHANNELS / TILE_WIDTH;
constexpr int THREAD_EDGES = 4;
constexpr int GROUP_SIZE = 4;
constexpr int QUERIES_PER_WARP = WARP_SIZE / GROUP_SIZE / GROUPS_PER_QUERY;
constexpr float MASKED_LOGIT = -1e30f;
// Both are the largest values that cause no register spills.
constexpr int BLOCKS_PER_MULTIPROCESSOR = CHANNELS <= 32 && PASSES == 1 ? 2 : 1;
constexpr int HIDDEN_TILE_UNROLL = PASSES == 1 ? 2 : 1;

__device__ inline int get_lane_index() { return threadIdx.x % WARP_SIZE; }
__device__ inline int get_channel_index(int tile) { return tile * TILE_WIDTH + threadIdx.x % GROUP_SIZE * 4; }

// A lane's 4 channels of one tile, for each of its edges.
struct FloatFragment {
    Quad<float> edges[THREAD_EDGES];
};
struct HalfFragment {
    uint2 edges[THREAD_EDGES];
};

__device__ inline uint2 pack_quad(Quad<float> quad) {
    return {pack_half2(quad.values[0], quad.values[1]), pack_half2(quad.values[2], quad.values[3])};
}

__device__ inline float unpack_element(uint2 halves, int index) {
    return to_float(half{(unsigned short)((index < 2 ? halves.x : halves.y) >> index % 2 * 16)});
}

__device__ inline HalfFragment apply_relu(const FloatFragment& sums) {
    HalfFragment result;
#pragma unroll
    for (int edge = 0; edge < THREAD_EDGES; ++edge) {
        const float* values = sums.edges[edge].values;
        result.edges[edge] = {pack_half2_relu(values[0], values[1]), pack_half2_relu(values[2], values[3])};
    }
    return result;
}

template <int OUTPUTS>
struct Bias {
    float values[OUTPUTS];

    __device__ void copy(const half* source, int stride = 1) {
#pragma unroll
        for (int first = 0; first < OUTPUTS; first += THREADS) {
            const int index = first + threadIdx.x;
            const float value = to_float(source[min(index, OUTPUTS - 1) * stride]);
            if (index < OUTPUTS) values[index] = value;
        }
    }

    __device__ FloatFragment broadcast(int tile) const {
        const Quad<float> quad = load_quad(values + get_channel_index(tile));
        return {{quad, quad, quad, quad}};
    }
};

// A matrix in 16 x 16 tiles, each of which a warp reads in one access with no bank conflicts.
template <int OUTPUTS, int INPUTS>
struct Matrix {
    uint4 tiles[OUTPUTS / TILE_WIDTH][INPUTS / TILE_WIDTH][WARP_SIZE];

    __device__ void copy(const half* source) {
        const int group = get_lane_index() / GROUP_SIZE;
        constexpr int TILE_COUNT = OUTPUTS * INPUTS / (TILE_WIDTH * TILE_WIDTH),
                      WARP_COUNT = THREADS / WARP_SIZE;
#pragma unroll
        for (int first = 0; first < TILE_COUNT; first += WARP_COUNT) {
            const int tile = first + threadIdx.x / WARP_SIZE;
            if (TILE_COUNT % WARP_COUNT && tile >= TILE_COUNT) break;
            const int output = tile / (INPUTS / TILE_WIDTH), input = tile % (INPUTS / TILE_WIDTH);
            const half* row = source + (output * TILE_WIDTH + group / 2 * 4 + group % 2) * INPUTS +
                              get_channel_index(input);
            const uint2 left = *reinterpret_cast<const uint2*>(row);
            const uint2 right = *reinterpret_cast<const uint2*>(row + 2 * INPUTS);
            tiles[output][input][get_lane_index()] = uint4{left.x, left.y, right.x, right.y};
        }
    }

    __device__ void accumulate(FloatFragment& sums, int output, const HalfFragment& activations,
                               int input) const {
        const uint4 b = tiles[output][input][get_lane_index()];
#pragma unroll
        for (int edge = 0; edge < THREAD_EDGES; edge += 2) {
            float *top = sums.edges[edge].values, *bottom = sums.edges[edge + 1].values;
            const uint2 top_inputs = activations.edges[edge], bottom_inputs = activations.edges[edge + 1];
            mma_m16n8k16(top[0], top[1], bottom[0], bottom[1], top_inputs.x, bottom_inputs.x, top_inputs.y,
                         bottom_inputs.y, b.x, b.y);
            mma_m16n8k16(top[2], top[3], bottom[2], bottom[3], top_inputs.x, bottom_inputs.x, top_inputs.y,
                         bottom_inputs.y, b.z, b.w);
        }
    }
};

// The second layer of an MLP, which consumes each tile of hidden units as soon as it is computed.
template <int HIDDEN>
struct OutputLayer {
    Matrix<CHANNELS, HIDDEN> matrix;
    Bias<CHANNELS> bias;

    template <typename ComputeHiddenTile>
    __device__ void run(FloatFragment (&outputs)[CHANNEL_TILES],
                        ComputeHiddenTile compute_hidden_tile) const {
#pragma unroll
        for (int tile = 0; tile < CHANNEL_TILES; ++tile) outputs[tile] = bias.broadcast(tile);
#pragma unroll HIDDEN_TILE_UNROLL
        for (int hidden = 0; hidden < HIDDEN / TILE_WIDTH; ++hidden) {
            const HalfFragment units = apply_relu(compute_hidden_tile(hidden));
#pragma unroll
            for (int tile = 0; tile < CHANNEL_TILES; ++tile)
                matrix.accumulate(outputs[tile], tile, units, hidden);
        }
    }
};

// Coordinates never drop below 32 bits, so the first layer is float32.
struct PositionMlp {
    Bias<POSITION_HIDDEN> per_axis[3], bias;
    OutputLayer<POSITION_HIDDEN> output;

    __device__ void copy(Mlp source) {
        for (int axis = 0; axis < 3; ++axis) per_axis[axis].copy(source.w1 + axis, 3);
        bias.copy(source.b1);
        output.matrix.copy(source.w2);
        output.bias.copy(source.b2);
    }

    __device__ void run(const Point (&offsets)[THREAD_EDGES], FloatFragment (&outputs)[CHANNEL_TILES]) const {
        output.run(outputs, [&](int hidden) {
            FloatFragment units = bias.broadcast(hidden);
#pragma unroll
            for (int axis = 0; axis < 3; ++axis) {
                const Quad<float> weights = load_quad(per_axis[axis].values + get_channel_index(hidden));
#pragma unroll
                for (int edge = 0; edge < THREAD_EDGES; ++edge) {
                    const float offset = axis == 0   ? offsets[edge].x
                                         : axis == 1 ? offsets[edge].y
                                                     : offsets[edge].z;
#pragma unroll
                    for (int index = 0; index < 4; ++index) {
                        units.edges[edge].values[index] += weights.values[index] * offset;
                    }
                }
            }
            return units;
        });
    }
};

struct WeightMlp {
    Matrix<WEIGHT_HIDDEN, CHANNELS> matrix;
    Bias<WEIGHT_HIDDEN> bias;
    OutputLayer<WEIGHT_HIDDEN> output;

    __device__ void copy(Mlp source) {
        matrix.copy(source.w1);
        bias.copy(source.b1);
        output.matrix.copy(source.w2);
        output.bias.copy(source.b2);
    }

    __device__ void run(const HalfFragment (&relations)[CHANNEL_TILES],
                        FloatFragment (&outputs)[CHANNEL_TILES]) const {
        output.run(outputs, [&](int hidden) {
            FloatFragment units = bias.broadcast(hidden);
#pragma unroll
            for (int tile = 0; tile < CHANNEL_TILES; ++tile)
                matrix.accumulate(units, hidden, relations[tile], tile);
            return units;
        });
    }
};

struct SharedMlps {
    PositionMlp position;
    WeightMlp weight;
};

// Reduces a value across the groups that share a query.
template <typename Combine>
__device__ inline float reduce_over_query(float value, Combine combine) {
#pragma unroll
    for (int stride = GROUP_SIZE; stride < GROUP_SIZE * GROUPS_PER_QUERY; stride *= 2) {
        value = combine(value, __shfl_xor_sync(FULL_MASK, value, stride));
    }
    return value;
}

// One channel of one query. The online softmax is rescaled when a later pass raises max_logit.
struct WeightedSum {
    float max_logit = MASKED_LOGIT, weight_sum = 0, sum = 0;

    __device__ void add(const FloatFragment& weights, const HalfFragment& values, int index,
                        int valid_edge_count) {
        float edge_weights[THREAD_EDGES];
#pragma unroll
        for (int edge = 0; edge < THREAD_EDGES; ++edge) {
            edge_weights[edge] = edge < valid_edge_count ? weights.edges[edge].values[index]
                                 : SOFTMAX               ? MASKED_LOGIT
                                                         : 0;
        }
        if (SOFTMAX) {
            const float thread_max =
                fmaxf(fmaxf(edge_weights[0], edge_weights[1]), fmaxf(edge_weights[2], edge_weights[3]));
            const float previous = max_logit;
            max_logit = reduce_over_query(thread_max, [](float a, float b) { return fmaxf(a, b); });
            if (PASSES > 1) {
                max_logit = fmaxf(max_logit, previous);
                const float scale = fast_exp(previous - max_logit);
                weight_sum *= scale, sum *= scale;
            }
        }
#pragma unroll
        for (int edge = 0; edge < THREAD_EDGES; ++edge) {
            const float weight = SOFTMAX ? fast_exp(edge_weights[edge] - max_logit) : edge_weights[edge];
            weight_sum += weight;
            sum += weight * unpack_element(values.edges[edge], index);
        }
    }

    __device__ float finalise() const {
        const auto plus = [](float a, float b) { return a + b; };
        return SOFTMAX ? __fdividef(reduce_over_query(sum, plus), reduce_over_query(weight_sum, plus))
                       : reduce_over_query(sum, plus);
    }
};

// Adds this group's 4 edges of `query`, starting at `first_neighbour`, to the sums.
__device__ inline void add_edges(const Graph& graph, const Features& features, const SharedMlps& mlps,
                                 int query, int first_neighbour, WeightedSum (&sums)[CHANNEL_TILES][4]) {
    Edge edges[THREAD_EDGES];
    Point offsets[THREAD_EDGES];
#pragma unroll
    for (int edge = 0; edge < THREAD_EDGES; ++edge) {
        edges[edge] = graph.get_edge(query, first_neighbour + edge);
        offsets[edge] = graph.compute_offset(edges[edge]);
    }
    FloatFragment positions[CHANNEL_TILES], weights[CHANNEL_TILES];
    mlps.position.run(offsets, positions);

    HalfFragment relations[CHANNEL_TILES], values[CHANNEL_TILES];
#pragma unroll
    for (int tile = 0; tile < CHANNEL_TILES; ++tile) {
        const Quad<float> q = load_quad(get_row(features.q, edges[0].query) + get_channel_index(tile));
#pragma unroll
        for (int edge = 0; edge < THREAD_EDGES; ++edge) {
            Quad<float> relation =
                load_quad(get_row(features.k, edges[edge].support) + get_channel_index(tile));
            Quad<float> value = load_quad(get_row(features.v, edges[edge].support) + get_channel_index(tile));
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                const float position = positions[tile].edges[edge].values[index];
                relation.values[index] = q.values[index] - relation.values[index] + position;
                value.values[index] += position;
            }
            relations[tile].edges[edge] = pack_quad(relation);
            values[tile].edges[edge] = pack_quad(value);
        }
    }
    mlps.weight.run(relations, weights);

#pragma unroll
    for (int tile = 0; tile < CHANNEL_TILES; ++tile) {
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            sums[tile][index].add(weights[tile], values[tile], index,
                                  graph.neighbour_count - first_neighbour);
        }
    }
}

__device__ inline void compute_attention(Graph graph, Features features, Mlp position_mlp, Mlp weight_mlp) {
    SharedMlps& mlps = *static_cast<SharedMlps*>(get_shared_memory());
    mlps.position.copy(position_mlp);
    mlps.weight.copy(weight_mlp);
    __syncthreads();

    const int group = get_lane_index() / GROUP_SIZE, warp_count = gridDim.x * (THREADS / WARP_SIZE);
    for (int task = threadIdx.x / WARP_SIZE * gridDim.x + blockIdx.x;
         task * QUERIES_PER_WARP < graph.total_query_count; task += warp_count) {
        const int query = task * QUERIES_PER_WARP + group / GROUPS_PER_QUERY;
        WeightedSum sums[CHANNEL_TILES][4];
#pragma unroll 1
        for (int pass = 0; pass < PASSES; ++pass) {
            add_edges(graph, features, mlps, query,
                      (pass * GROUPS_PER_QUERY + group % GROUPS_PER_QUERY) * THREAD_EDGES, sums);
        }
#pragma unroll
        for (int tile = 0; tile < CHANNEL_TILES; ++tile) {
            const WeightedSum* tile_sums = sums[tile];
            const uint2 result = pack_quad({{tile_sums[0].finalise(), tile_sums[1].finalise(),
                                             tile_sums[2].finalise(), tile_sums[3].finalise()}});
            if (query < graph.total_query_count && group % GROUPS_PER_QUERY == 0) {
                *reinterpret_cast<uint2*>(features.result + query * features.result_stride +
                                          get_channel_index(tile)) = result;
            }
        }
    }
}
