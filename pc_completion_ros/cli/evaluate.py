"""`pc-completion evaluate`: score a model on scenes, cloud pairs, a bag or a public benchmark."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pc_completion.errors import CompletionError
from pc_completion_ros.bags import RESULT_TOPIC, TRUTH_TOPIC, is_bag
from pc_completion_ros.cli.options import BackendOption, ModelOption, PrecisionOption, check_output_paths

if TYPE_CHECKING:
    from pc_completion import Completer
    from pc_completion_training.evaluation.report import Report

BENCHMARK_OPTIONS = ("split", "sets", "seed", "emd", "classifier", "mvp", "pcn", "submission")
BAG_OPTIONS = ("truth_topic", "result_topic", "input_topic")
SCORING_OPTIONS = ("json_file", "plot", "split", "sets", "emd", "classifier", "mvp", "pcn")


def evaluate(
    context: typer.Context,
    source: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DATA]", help="A bag, or a directory of scenes, of cloud pairs or of a benchmark."
        ),
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The same as DATA.")] = None,
    model: ModelOption = "default",
    backend: BackendOption = "auto",
    precision: PrecisionOption = "float32",
    json_file: Annotated[
        Path | None, typer.Option("--json", help="Also write the results to this JSON file.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Save a figure of the results to this image file.")
    ] = None,
    benchmark: Annotated[
        str | None,
        typer.Option(
            help="pcn, shapenet55, shapenet34, unseen21, mvp, completion3d, completion3d-c, kitti or s3dis."
        ),
    ] = None,
    split: Annotated[str | None, typer.Option(help="Benchmark: a split other than the papers'.")] = None,
    sets: Annotated[
        list[str] | None,
        typer.Option(
            "--set", "--difficulty", help="Benchmark: only this difficulty or corruption. May be repeated."
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, help="Benchmark: the seed of corruptions and input downsampling.")
    ] = 0,
    emd: Annotated[
        bool | None, typer.Option(help="Benchmark: add Earth Mover's Distance. On for completion3d.")
    ] = None,
    classifier: Annotated[
        Path | None,
        typer.Option(help="Benchmark: a trained PointNet, for the learned distance and accuracy."),
    ] = None,
    mvp: Annotated[
        Path | None, typer.Option(help="completion3d-c: MVP's directory, for its last two sets.")
    ] = None,
    pcn: Annotated[Path | None, typer.Option(help="kitti: PCN's directory, for MMD.")] = None,
    submission: Annotated[
        Path | None, typer.Option(help="mvp, completion3d: write the server's zip file instead of scoring.")
    ] = None,
    truth_topic: Annotated[str, typer.Option(help="Bag: the ground-truth topic.")] = TRUTH_TOPIC,
    result_topic: Annotated[str, typer.Option(help="Bag: the result topic, if it has one.")] = RESULT_TOPIC,
    input_topic: Annotated[str | None, typer.Option(help="Bag: the topic of the segmented objects.")] = None,
) -> None:
    """Score a model on cluttered scenes, pairs of partial and complete clouds, a bag or a benchmark."""
    path = source or data
    if path is None or (source and data):
        raise CompletionError("expected one bag or directory to score, either as DATA or with --data")
    _check_paths(path, [Path(model), *filter(None, [classifier])], json_file, plot, submission)

    def create_completer() -> "Completer":
        from pc_completion import Completer

        return Completer(model, backend, precision)

    if benchmark is not None:
        from pc_completion_training.datasets import get_benchmark
        from pc_completion_training.evaluation.benchmarks import run

        _reject_options(context, BAG_OPTIONS, "a benchmark")
        options = run.BenchmarkOptions(
            get_benchmark(benchmark), path, split, sets or [], seed, emd, classifier, mvp, pcn
        )
        if submission is not None:
            _reject_options(context, SCORING_OPTIONS, "a submission, which has no ground truth")
            print(
                f"Wrote {submission}: {run.write_submission(options, create_completer, submission)} samples"
            )
            return
        report = run.evaluate_benchmark(options, create_completer)
    else:
        _reject_options(context, BENCHMARK_OPTIONS, "a bag, scenes or pairs: it needs --benchmark")
        if is_bag(path):
            from pc_completion_ros.bags import match_bag
            from pc_completion_training.evaluation.recording import RecordingScorer

            scorer = RecordingScorer()
            summary = match_bag(
                path, scorer.add_object, create_completer, truth_topic, result_topic, input_topic
            )
            report = scorer.create_report(summary)
        else:
            _reject_options(context, BAG_OPTIONS, "scenes or pairs")
            report = _evaluate_files(path, create_completer)
    report.print_tables()
    if json_file is not None:
        report.write_json(json_file)
    if plot is not None:
        report.save_figure(plot)


def _evaluate_files(path: Path, create_completer: Callable[[], "Completer"]) -> "Report":
    """Score the cloud pairs at `path`, or else its scenes."""
    from pc_completion_training.evaluation import pairs
    from pc_completion_training.evaluation.scenes import files
    from pc_completion_training.evaluation.scenes.run import evaluate_scenes

    if not path.exists():
        raise CompletionError(f"{path} does not exist")
    if pairs.has_pairs(path):
        with create_completer() as completer:
            return pairs.evaluate_pairs(pairs.read_pairs(path), completer)
    if files.find_scene_files(path):
        with create_completer() as completer:
            return evaluate_scenes(files.read_scenes(path), completer)
    raise CompletionError(
        f"{path}: nothing to score. Expected a bag; scenes ({files.LAYOUT}); pairs ({pairs.LAYOUT}); "
        "or a data set named by --benchmark"
    )


def _check_paths(
    data_path: Path,
    input_paths: list[Path],
    json_path: Path | None,
    plot_path: Path | None,
    archive_path: Path | None,
) -> None:
    """Validate the output paths before the evaluation, which can take hours."""
    output_paths = [json_path, plot_path, archive_path]
    check_output_paths([data_path, *input_paths], output_paths)
    for path in filter(None, output_paths):
        if path.exists() and path.resolve().is_relative_to(data_path.resolve()) and _is_data_file(path):
            raise CompletionError(f"writing {path} would overwrite a file of the data set")
    if plot_path is not None:
        from pc_completion.plotting import check_image_format

        check_image_format(plot_path)


def _is_data_file(path: Path) -> bool:
    """Return False only for what can be an earlier run's output. A benchmark's JSON index is a list."""
    if path.suffix == ".json":
        return path.name == "scans.json" or path.read_bytes().lstrip().startswith(b"[")
    return path.suffix not in (".zip", ".png", ".jpg", ".svg", ".pdf")


def _reject_options(context: typer.Context, names: tuple[str, ...], mode: str) -> None:
    """Raise `CompletionError` if one of the options `names` was set, since `mode` would ignore it."""
    for option in context.command.params:
        if option.name in names and context.params[option.name] not in (option.default, ()):
            raise CompletionError(f"{option.opts[0]} does not apply to {mode}")
