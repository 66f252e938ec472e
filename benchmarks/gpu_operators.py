"""Times every CUDA kernel against its peers: torch-fps if installed, cdist with topk, and the reference.

All of them replay as CUDA graphs, so Python overhead is excluded. The target speed-up is 2.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pc_completion.profiling.report import IncrementalReport
from pc_completion_plugins.farthest_point_sampling import farthest_point_sampling
from pc_completion_plugins.interpolation import interpolate
from pc_completion_plugins.nearest_neighbours import nearest_neighbours
from pc_completion_plugins.registry import use_reference_operators
from pc_completion_plugins.vector_attention import vector_attention

CALLS_PER_GRAPH = 3
REPLAY_COUNT = 10

Workload = Callable[[], object]


class Case(NamedTuple):
    name: str
    operator: Workload
    peers: dict[str, Workload]


def create_case(name: str, operator: Workload, **peers: Workload) -> Case:
    return Case(name, operator, {"reference": use_reference_operators()(operator), **peers})


def create_sampling_case(points: Tensor, sample_count: int) -> Case:
    peers = {}
    if find_spec("torch_fps"):
        import torch_fps

        mask = torch.ones_like(points[..., 0], dtype=torch.bool)
        # Its fastest settings, with no host synchronisation.
        settings = {"random_start": False, "validate": False, "assume_finite": True}
        peers["torch_fps"] = partial(
            torch_fps.farthest_point_sampling, points, mask, sample_count, **settings
        )
    name = f"sample {sample_count} of {points.shape[1]}"
    return create_case(name, partial(farthest_point_sampling, points, sample_count), **peers)


def create_search_case(query: Tensor, support: Tensor, neighbour_count: int) -> Case:
    return create_case(
        f"{neighbour_count} nearest, {query.shape[1]} x {support.shape[1]}",
        partial(nearest_neighbours, query, support, neighbour_count),
        cdist_topk=lambda: torch.cdist(query, support).topk(neighbour_count, largest=False),
    )


def iterate_cases(batch_size: int, device: str) -> Iterator[Case]:
    """Yield the operators at the sizes that CRA-PCN and the default model use."""

    def sample_normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return (torch.randn(shape, device=device) / 8).to(dtype)

    fine, coarse = sample_normal(batch_size, 2048, 3), sample_normal(batch_size, 512, 3)
    yield create_sampling_case(sample_normal(batch_size, 768, 3), 96)
    yield create_sampling_case(fine, 512)
    yield create_search_case(fine, fine, 16)
    yield create_search_case(fine, fine, 64)
    yield create_search_case(fine, coarse, 3)
    if batch_size == 1:  # The reference sorts the full distance matrix, which takes gigabytes per cloud.
        yield create_search_case(sample_normal(1, 16384, 3), sample_normal(1, 16384, 3), 1)

    features = sample_normal(batch_size, 512, 128, dtype=torch.float16)
    operator = partial(interpolate, fine, coarse, features, nearest_neighbours(fine, coarse, 3))
    yield create_case("interpolate 512 to 2048", operator)

    layers = (64, 3), (64, 64), (256, 64), (64, 256)
    for neighbour_count, dtype in ((16, torch.float16), (64, torch.float16), (16, torch.float32)):
        q, k, v = (sample_normal(batch_size, 2048, 64, dtype=dtype) for _ in range(3))
        parameters = [sample_normal(*shape, dtype=dtype) for layer in layers for shape in (layer, layer[:1])]
        neighbours = nearest_neighbours(fine, fine, neighbour_count)
        name = f"attend to {neighbour_count}, {str(dtype).removeprefix('torch.')}"
        yield create_case(name, partial(vector_attention, fine, fine, q, k, v, neighbours, parameters))


def measure_microseconds(workload: Workload) -> float:
    """Return the median GPU time of one call."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(2):
            workload()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(CALLS_PER_GRAPH):
            workload()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    milliseconds = []
    for _ in range(REPLAY_COUNT):
        graph.replay()  # Keeps the GPU busy while the timed replay is enqueued.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        milliseconds.append(start.elapsed_time(end))
    return 1000 * statistics.median(milliseconds) / CALLS_PER_GRAPH


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "error: PyTorch finds no CUDA device\n")

    torch.manual_seed(0)
    report = IncrementalReport(options.json, gpu=torch.cuda.get_device_name(), torch=torch.__version__)
    if not find_spec("torch_fps"):
        print("torch-fps is not installed: sampling is compared with the reference only")
    print(f"{'case':<26}{'batch':>6}{'kernel, us':>12}{'fastest peer':>14}{'us':>10}{'speed-up':>10}")
    for batch_size in options.batches:
        for name, operator, peers in iterate_cases(batch_size, "cuda"):
            with report.record_row(case=name, batch=batch_size) as row:
                kernel_us = row["kernel_us"] = measure_microseconds(operator)
                peers_us = row["peers_us"] = {}
                for peer, workload in peers.items():
                    peers_us[peer] = measure_microseconds(workload)
                peer_us, peer = min((microseconds, peer) for peer, microseconds in peers_us.items())
                row["speed_up"] = peer_us / kernel_us
                timings = f"{kernel_us:>12.1f}{peer:>14}{peer_us:>10.1f}{row['speed_up']:>10.1f}"
                print(f"{name:<26}{batch_size:>6}{timings}")
    sys.exit(report.exit_status)


if __name__ == "__main__":
    main()
