"""The verbs that set a model beside another, or count it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from layerscope.commands.arguments import Call, Parser, add_inputs, add_preparation
from layerscope.commands.verb import Outcome, Verb
from layerscope.core.errors import UsageError
from layerscope.core.files import derived_name, local_path


def _add_tolerance(parser: Parser) -> None:
    parser.add_argument(
        "--tolerance", type=float, help="of the relative error; by default the dtype's"
    )


def _compare_arguments(parser: Parser) -> None:
    parser.add_argument(
        "other", metavar="CANDIDATE", help="what to compare with MODEL, the reference"
    )
    add_inputs(parser)
    _add_tolerance(parser)
    parser.add_argument("--all", action="store_true", help="list every pair, in run order")


def _compare(call: Call) -> Outcome:
    from layerscope.api.comparison import compare
    from layerscope.api.loading import is_module
    from layerscope.api.trace import Trace

    options = call.options
    words = (options.model, options.other)
    sides = [
        own if isinstance(own := call.resolve(word), Trace) or is_module(own) else call.model(word)
        for word in words
    ]
    models = [side for side in sides if hasattr(side, "source")]
    inputs = call.inputs(models[0]) if models else call.example()
    found = compare(sides[0], sides[1], inputs, tolerance=options.tolerance)
    report = partial(found.report, found.rows if options.all else None)
    return Outcome(found, report, found.to_json, not found.close)


def _diff_arguments(parser: Parser) -> None:
    parser.add_argument("other", metavar="AFTER", help="a later version of MODEL")


def _diff(call: Call) -> Outcome:
    from layerscope.api.diff import diff

    found = diff(call.model(), call.model(call.options.other))
    return Outcome(found, found.report, found.to_json, not found.same)


def _cost_arguments(parser: Parser) -> None:
    add_inputs(parser)
    parser.add_argument("--by", choices=["scope", "op", "node"], help="list all of these")


def _cost(call: Call) -> Outcome:
    model = call.model()
    cost = model.cost(call.inputs(model))
    return Outcome(cost, partial(cost.report, call.options.by), cost.to_json)


def _snapshot_arguments(parser: Parser) -> None:
    add_inputs(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("-o", "--output", metavar="FILE", help="where to save it (MODEL.snapshot.json, if free)")
    add("--check", metavar="FILE", help="say what has changed since this snapshot")


def _snapshot(call: Call) -> Outcome:
    from layerscope.api.snapshot import snapshot
    from layerscope.api.tables import Report

    model, options = call.model(), call.options
    now = snapshot(model, call.inputs(model))
    if options.check:
        found = now.against(call.path(options.check))
        return Outcome(found, found.report, found.to_json, not found.same)
    path = (
        call.path(options.output)
        if options.output
        else derived_name(model.name, "snapshot", ".json")
    )
    if not options.output and Path(path).exists():
        raise UsageError(
            f"`{path}` exists. Check against it with `--check`, or replace it with `-o`."
        )
    saved = now.save(path)
    return Outcome(
        now, lambda: Report(f"Saved {saved}: {now!r}", None), lambda: {"path": str(saved)}
    )


def _sweep_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("items", metavar="INPUT", nargs="+", help="a folder, or pictures, .npy and .npz files")
    add("--against", metavar="REFERENCE", help="compare with this model, instead of checking")
    add("--runtime", metavar="RELEASE", help="the application's onnxruntime: 1.16.3")
    add(
        "--executor",
        metavar="WHERE",
        help="a number of threads, a Dask scheduler's address, or a variable",
    )
    _add_tolerance(parser)
    add_preparation(parser)


def _sweep(call: Call) -> Outcome:
    from layerscope.api.sweep import sweep

    options = call.options
    items = [call.resolve(word) for word in options.items]
    is_whole = len(items) == 1 and not (
        isinstance(items[0], str) and Path(local_path(items[0])).is_file()
    )
    with _executor(options.executor and call.resolve(options.executor)) as executor:
        found = sweep(
            call.model(),
            items[0] if is_whole else items,
            against=options.against and call.model(options.against),
            executor=executor,
            runtime=options.runtime,
            tolerance=options.tolerance,
            **call.preparation(),
        )
    if len(found.unreadable) == len(found.rows):
        raise UsageError(f"No input could be used. {found.rows[0].problem}")
    return Outcome(found, found.report, found.to_json, bool(found.failed))


@contextmanager
def _executor(wish: Any) -> Iterator[Any]:
    if not isinstance(wish, str):
        yield wish
    elif wish.isdecimal() and int(wish):
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(int(wish)) as threads:
            yield threads
    else:
        try:
            client = import_module("distributed").Client(wish)
        except (ImportError, OSError, ValueError) as error:
            raise UsageError(f"Cannot use a Dask scheduler at `{wish}`: {error}.") from None
        with client:
            yield client.get_executor(pure=False)


VERBS = (
    Verb(
        "compare",
        "Run two models on the same inputs, and find where they part.",
        _compare_arguments,
        _compare,
        is_drawn=True,
    ),
    Verb(
        "diff",
        "List what changed in a model's structure and weights.",
        _diff_arguments,
        _diff,
        is_drawn=True,
    ),
    Verb("cost", "Count parameters, MACs, FLOPs and memory.", _cost_arguments, _cost),
    Verb(
        "snapshot",
        "Record a model and a run, or check against such a record.",
        _snapshot_arguments,
        _snapshot,
    ),
    Verb("sweep", "Check or compare on many inputs, and rank the worst.", _sweep_arguments, _sweep),
)
