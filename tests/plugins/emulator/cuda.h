// The subset of CUDA that is needed to run a kernel's source on a CPU, with one fibre for each thread.
//
// The lanes of a warp run round-robin between warp-wide instructions. A warp runs until its next block
// barrier, and the warp order alternates, so that a missing barrier changes the result.
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__
#define __global__
#define __launch_bounds__(...)

struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
static struct {
    unsigned x, y;
} threadIdx, blockIdx, gridDim;

namespace emulator {

enum class FibreState { not_started, at_warp_barrier, at_block_barrier, finished };

struct Fibre {
    jmp_buf resume;
    FibreState state;
    int exchange_count;
    alignas(16) char stack[1 << 16];
};

static Fibre fibres[THREADS];
static jmp_buf scheduler;
static void* shared;
static void** arguments;

inline void suspend_fibre(FibreState state) {
    fibres[threadIdx.x].state = state;
    if (!_setjmp(fibres[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

// Returns every lane's `value`. Double-buffered, because lane 0 continues before lane 31 has read.
template <typename T>
inline const T* gather_lanes(T value) {
    static T rows[2][32];
    T* row = rows[fibres[threadIdx.x].exchange_count++ % 2];
    row[threadIdx.x % 32] = value;
    suspend_fibre(FibreState::at_warp_barrier);
    return row;
}

template <typename... Parameters, size_t... indices>
void call_kernel(void (*kernel)(Parameters...), std::index_sequence<indices...>) {
    kernel(*static_cast<Parameters*>(arguments[indices])...);
}

template <typename... Parameters>
void run_thread(void (*kernel)(Parameters...)) {
    call_kernel(kernel, std::index_sequence_for<Parameters...>());
    suspend_fibre(FibreState::finished);
}

inline void resume(int thread, void (*entry)()) {
    Fibre& fibre = fibres[threadIdx.x = thread];
    if (_setjmp(scheduler)) return;
    if (fibre.state != FibreState::not_started) _longjmp(fibre.resume, 1);
    static ucontext_t start;
    if (!start.uc_stack.ss_sp) getcontext(&start);
    start.uc_stack = {fibre.stack, 0, sizeof fibre.stack};
    makecontext(&start, entry, 0);
    setcontext(&start);
}

// Returns false if the lanes diverge at a warp-wide instruction or barrier, which would hang a GPU.
inline bool run_warp(int warp, void (*entry)()) {
    const Fibre* lanes = fibres + 32 * warp;
    do {
        for (int lane = 0; lane < 32; ++lane) resume(32 * warp + lane, entry);
        for (int lane = 1; lane < 32; ++lane) {
            if (lanes[lane].state != lanes[0].state) return false;
        }
    } while (lanes[0].state == FibreState::at_warp_barrier);
    return true;
}

inline bool run_block(void (*entry)()) {
    for (Fibre& fibre : fibres) fibre.state = FibreState::not_started, fibre.exchange_count = 0;
    for (int round = blockIdx.x; fibres[0].state != FibreState::finished; ++round) {
        for (int step = 0; step < THREADS / 32; ++step) {
            if (!run_warp(round % 2 ? THREADS / 32 - 1 - step : step, entry)) return false;
        }
        for (const Fibre& fibre : fibres) {
            if (fibre.state != fibres[0].state) return false;
        }
    }
    return true;
}

inline bool run_grid(void (*entry)(), unsigned width, unsigned height, void* memory, int bytes,
                     void** table) {
    gridDim = {width, height}, shared = memory, arguments = table;
    for (blockIdx.y = 0; blockIdx.y < height; ++blockIdx.y) {
        for (blockIdx.x = 0; blockIdx.x < width; ++blockIdx.x) {
            memset(memory, 0xff, bytes);  // NaN in both precisions.
            if (!run_block(entry)) return false;
        }
    }
    return true;
}

}  // namespace emulator

inline void __syncthreads() { emulator::suspend_fibre(emulator::FibreState::at_block_barrier); }

template <typename T>
inline T __shfl_sync(unsigned, T value, int lane) {
    return emulator::gather_lanes(value)[lane % 32];
}

template <typename T>
inline T __shfl_xor_sync(unsigned mask, T value, int stride) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ stride);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
    const bool* votes = emulator::gather_lanes(vote);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
    return bits;
}

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a < b ? b : a; }

inline int __reduce_min_sync(unsigned, int value) {
    const int* values = emulator::gather_lanes(value);
    for (int lane = 0; lane < 32; ++lane) value = min(value, values[lane]);
    return value;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }

// A GPU's arithmetic produces only the canonical NaN.
inline int __float_as_int(float value) { return isnan(value) ? 0x7fffffff : __builtin_bit_cast(int, value); }
