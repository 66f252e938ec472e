"""Every config of the networks trains, folds, exports and keeps its geometry in float32."""

from collections import Counter

import pytest
import torch

from pc_completion.errors import CompletionError
from pc_completion.networks import build_network
from pc_completion.networks.base import Inference
from pc_completion.networks.shapeformer.network import RegionGrouping
from tests.engine.networks.released import TINY_CRA_PCN, TINY_SHAPEFORMER, compute_set_distances

TINY_CONFIGS = {
    "cra-pcn": TINY_CRA_PCN,
    "shapeformer": TINY_SHAPEFORMER,
    "patch-transformer": {"input_points": 128, "tokens": 16, "width": 32, "local_width": 16, "patch_side": 2},
}
VARIANTS = [
    ("cra-pcn", {}),
    ("cra-pcn", {"transformers": []}),
    ("cra-pcn", {"transformers": ["intra", "intra"]}),
    ("cra-pcn", {"transformers": ["inter", "inter"]}),
    ("cra-pcn", {"transformers": ["intra", "inter"]}),
    ("cra-pcn", {"inter_scales": 1}),
    ("cra-pcn", {"intra_scales": 1}),
    ("cra-pcn", {"inter_scales": 1, "intra_scales": 1, "batch_norm": False}),
    ("patch-transformer", {}),
    ("shapeformer", {}),
    ("shapeformer", {"ratio": 4}),
    ("shapeformer", {"heads": 4, "mlp_per_region": True}),
]


def create_tiny_network(architecture, **settings):
    torch.manual_seed(0)
    return build_network(architecture, TINY_CONFIGS[architecture] | settings)


def create_random_clouds(batch_size):
    return torch.rand(batch_size, 128, 3, generator=torch.Generator().manual_seed(1)) - 0.5


@pytest.mark.parametrize(("architecture", "settings"), VARIANTS, ids=str)
def test_every_parameter_has_gradient_and_folding_preserves_output(architecture, settings):
    network, partial = (
        create_tiny_network(architecture, **settings).double(),
        create_random_clouds(2).double(),
    )
    sum(stage.square().sum() for stage in network(partial)).backward()
    # Routing is hard, so the routers learn from the routing loss alone.
    assert [
        name
        for name, parameter in network.named_parameters()
        if parameter.grad is None and "router" not in name
    ] == []
    torch.testing.assert_close(Inference(network)(partial), Inference(network, fold=False)(partial))


@pytest.mark.parametrize(("architecture", "settings"), VARIANTS, ids=str)
def test_outputs_have_declared_shapes(architecture, settings):
    network = Inference(create_tiny_network(architecture, **settings))
    outputs = network.compute_outputs({"partial": create_random_clouds(2)})
    assert {name: tensor.shape[1:] for name, tensor in outputs.items()} == network.output_shapes


@pytest.mark.parametrize("architecture", TINY_CONFIGS)
def test_output_is_independent_of_other_batch_rows(architecture):
    network, partial = Inference(create_tiny_network(architecture).double()), create_random_clouds(3).double()
    torch.testing.assert_close(network(partial)[2:], network(partial[2:]))


@pytest.mark.parametrize("architecture", TINY_CONFIGS)
def test_half_precision_keeps_coordinates_in_float32(architecture):
    network, partial = Inference(create_tiny_network(architecture)), create_random_clouds(1)
    expected, result = network(partial), network.half()(partial)
    assert result.dtype == torch.float32
    assert compute_set_distances(result, expected).mean() < 0.01


@pytest.mark.parametrize("architecture", TINY_CONFIGS)
def test_export_keeps_batch_dimension_dynamic(architecture):
    network = Inference(create_tiny_network(architecture))
    program = torch.export.export(
        network, (create_random_clouds(2),), dynamic_shapes=[{0: torch.export.Dim("batch", max=64)}]
    )
    torch.testing.assert_close(program.module()(create_random_clouds(3)), network(create_random_clouds(3)))


def test_cra_pcn_samples_five_times_and_repeats_no_search(monkeypatch):
    from pc_completion.networks import point_cache

    sample, search = point_cache.farthest_point_sampling, point_cache.nearest_neighbours
    sample_counts, searches = [], Counter()

    def record_sampling(points, sample_count, skip_origin):
        sample_counts.append(sample_count)
        return sample(points, sample_count, skip_origin)

    def record_search(query, support, neighbour_count):
        searches[query.numpy().tobytes(), support.numpy().tobytes(), neighbour_count] += 1
        return search(query, support, neighbour_count)

    monkeypatch.setattr(point_cache, "farthest_point_sampling", record_sampling)
    monkeypatch.setattr(point_cache, "nearest_neighbours", record_search)
    Inference(build_network("cra-pcn", {}))(torch.rand(1, 2048, 3))
    assert sorted(sample_counts) == [128, 256, 512, 512, 512]
    assert max(searches.values()) == 1


def test_attention_heads_use_disjoint_channels():
    mlp = create_tiny_network("shapeformer", heads=4).eval().encoder[0].attentions[0].weight_mlp
    relations = torch.randn(5, 16)
    changed = relations + 3 * (torch.arange(16) < 4)
    assert (mlp(relations) != mlp(changed)).any(dim=0).tolist() == [True] * 4 + [False] * 12


def test_region_mlp_affects_only_points_of_its_region():
    torch.manual_seed(0)
    grouping = RegionGrouping(create_tiny_network("shapeformer", mlp_per_region=True).config, 16)
    features, shape = torch.randn(1, 200, 16), torch.randn(1, 1, 16)
    before, routing = grouping(features, shape, False)
    with torch.no_grad():
        grouping.region_mlps[1].layers[-1].bias += 1
    assert torch.equal((grouping(features, shape, False)[0] != before).any(dim=-1), routing.region == 1)
    assert torch.equal(grouping(features, shape, True)[1].region, routing.probabilities.argsort()[..., -2])


@pytest.mark.parametrize(
    ("architecture", "settings", "message"),
    [
        ("cra-pcn", {"transformers": ["outer"]}, "transformers.0 is 'outer'.*'inter' or 'intra'"),
        ("cra-pcn", {"factors": [1, 0]}, "factors.1 is 0: input should be greater than 0"),
        ("cra-pcn", {"factors": 4}, "factors is 4: input should be a valid tuple"),
        ("cra-pcn", {"factors": []}, r"factors is \[\]: .* at least 1 item"),
        ("cra-pcn", {"batch_norm": 1}, "batch_norm is 1: input should be a valid boolean"),
        ("cra-pcn", {"width": 3}, "width is 3: input should be greater than or equal to 4"),
        ("cra-pcn", {"patches": 8}, "8 points downsampled by 4 leave 2, expected at least 4"),
        ("cra-pcn", {"inter_scales": 4}, r"inter_scales is 4, expected at most the length of neighbours"),
        ("cra-pcn", {"depth": 4}, "unknown field 'depth'"),
        ("patch-transformer", {"heads": 3}, r"width is 32, expected a multiple of heads \(3\)"),
        ("patch-transformer", {"tokens": 4}, r"seed_neighbours is 8, expected at most tokens \(4\)"),
        ("patch-transformer", {"width": 0}, "width is 0: input should be greater than 0"),
        ("patch-transformer", {"heads": True}, "heads is True: input should be a valid integer"),
        ("shapeformer", {"ratio": 3}, "ratio is 3, expected 2 or 4"),
        ("shapeformer", {"heads": 3}, r"attention_width is 16, expected a multiple of heads \(3\)"),
        ("shapeformer", {"neighbours": 64}, r"neighbours is 64, expected at most input_points / ratio\^2"),
    ],
)
def test_invalid_settings_raise(architecture, settings, message):
    with pytest.raises(CompletionError, match=message):
        create_tiny_network(architecture, **settings)
