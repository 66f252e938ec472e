"""Times the CPU operators beside other libraries, at the networks' sizes. Needs open3d and fpsample."""

from collections.abc import Callable, Iterator

import fpsample
import open3d
import torch
from rich.console import Console
from rich.table import Table
from scipy.spatial import KDTree

from pc_completion.backends.self_check import create_test_clouds
from pc_completion.profiling.timing import measure_time
from pc_completion_plugins.farthest_point_sampling import farthest_point_sampling
from pc_completion_plugins.nearest_neighbours import nearest_neighbours
from pc_completion_plugins.registry import use_reference_operators
from pc_completion_plugins.vector_attention import vector_attention

TARGET_SPEED_UP = 2

Workload = Callable[[], object]
Case = tuple[str, Workload, dict[str, Workload]]


def create_sampling_case(point_count: int, sample_count: int) -> Case:
    points = create_test_clouds(point_count)[0]
    batch = torch.from_numpy(points[None])
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    peers: dict[str, Workload] = {
        "Open3D": lambda: cloud.farthest_point_down_sample(sample_count),
        "fpsample": lambda: fpsample.fps_sampling(points, sample_count, start_idx=0),
        "fpsample, buckets": lambda: fpsample.bucket_fps_kdline_sampling(
            points, sample_count, h=5, start_idx=0
        ),
    }
    return (
        f"sample {sample_count} of {point_count}",
        lambda: farthest_point_sampling(batch, sample_count),
        peers,
    )


def create_search_case(query_count: int, support_count: int, neighbour_count: int) -> Case:
    points = create_test_clouds(query_count + support_count)[0]
    query, support = points[:query_count], points[query_count:]
    tensors = torch.from_numpy(query[None]), torch.from_numpy(support[None])

    def search_with_open3d() -> object:
        index = open3d.core.nns.NearestNeighborSearch(open3d.core.Tensor.from_numpy(support))
        index.knn_index()
        return index.knn_search(open3d.core.Tensor.from_numpy(query), neighbour_count)

    peers: dict[str, Workload] = {
        "Open3D": search_with_open3d,
        "SciPy": lambda: KDTree(support).query(query, neighbour_count),
        "SciPy, threads": lambda: KDTree(support).query(query, neighbour_count, workers=-1),
    }
    return (
        f"{neighbour_count} nearest, {query_count} x {support_count}",
        lambda: nearest_neighbours(*tensors, neighbour_count),
        peers,
    )


def create_attention_case(point_count: int, width: int, hidden: int, neighbour_count: int) -> Case:
    xyz = torch.from_numpy(create_test_clouds(point_count)[:1])
    layers = (width, 3), (width, width), (hidden, width), (width, hidden)
    parameters = [torch.randn(shape) / 8 for layer in layers for shape in (layer, layer[:1])]
    q, k, v = torch.randn(3, 1, point_count, width)
    neighbours = nearest_neighbours(xyz, xyz, neighbour_count)

    def run_attention() -> object:
        return vector_attention(xyz, xyz, q, k, v, neighbours, parameters)

    return (
        f"attend to {neighbour_count}, {point_count} x {width}",
        run_attention,
        {"PyTorch": use_reference_operators()(run_attention)},
    )


def iterate_cases() -> Iterator[Case]:
    yield from (
        create_sampling_case(*sizes) for sizes in ((768, 96), (2048, 512), (2304, 512), (16384, 2048))
    )
    searches = (96, 768, 16), (192, 192, 8), (512, 2048, 16), (2048, 2048, 16), (2048, 2048, 64)
    yield from (create_search_case(*sizes) for sizes in (*searches, (2048, 512, 3), (16384, 16384, 1)))
    yield from (create_attention_case(*sizes) for sizes in ((192, 32, 64, 8), (2048, 64, 256, 16)))


def main() -> None:
    table = Table("case", "operator, ms", "fastest peer", "ms", f"speed-up (target {TARGET_SPEED_UP})")
    for name, run_operator, peers in iterate_cases():
        operator_seconds = measure_time(run_operator, 0.3).median
        peer_seconds, peer = min(
            (measure_time(workload, 0.3).median, peer) for peer, workload in peers.items()
        )
        table.add_row(
            name,
            f"{1000 * operator_seconds:.3f}",
            peer,
            f"{1000 * peer_seconds:.3f}",
            f"{peer_seconds / operator_seconds:.1f}",
        )
    Console().print(table)


if __name__ == "__main__":
    main()
