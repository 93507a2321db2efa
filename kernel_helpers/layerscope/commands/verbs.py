"""Each verb: its arguments, and what it does with them."""

from dataclasses import replace
from pathlib import Path

from layerscope.commands import analysing
from layerscope.commands.arguments import Call, Parser, add_decoding, add_inputs
from layerscope.commands.verb import Outcome, Verb
from layerscope.core.errors import ModelError, UsageError
from layerscope.core.files import derived_name


def _run_arguments(parser: Parser) -> None:
    add_inputs(parser)
    parser.add_argument("--runtime", choices=["apple"], help="run Core ML on Apple's own, on macOS")


def _shapes_arguments(parser: Parser) -> None:
    _run_arguments(parser)
    parser.add_argument(
        "-t",
        "--tensor",
        action="append",
        metavar="NAME",
        help="list only this one; may be repeated",
    )
    parser.add_argument(
        "--match", metavar="TEXT", help="list only tensors whose name or operator contains this"
    )


def _shapes(call: Call) -> Outcome:
    model, options = call.model(), call.options
    names = [call.name(word, model) for word in options.tensor or ()]
    for name in names:
        model.directory.find(name)  # A typo should not cost a run.
    trace = model.trace(call.inputs(model), runtime=options.runtime)
    tensors = trace.tensors
    if names:
        tensors = [trace[name] for name in names if name in trace or not trace.failure]
    if options.match:
        wanted = options.match.lower()
        tensors = [
            t for t in tensors if wanted in f"{t.name} {t.node.op if t.node else ''}".lower()
        ]
    return Outcome(
        trace,
        lambda: trace.report(tensors),
        lambda: {
            "model": model.name,
            "inputs": [item.to_json() for item in trace.inputs.values()],
            "tensors": [tensor.to_json() for tensor in tensors],
            "failure": trace.failure and trace.failure.to_json(),
            "findings": [finding.to_json() for finding in trace.findings],
        },
        faulty=bool(trace.failure or model.refusals),
    )


def _predict_arguments(parser: Parser) -> None:
    _run_arguments(parser)
    parser.add_argument("-o", "--output", metavar="FILE.npz", help="also save the outputs")
    add = add_decoding(parser).add_argument
    add("--draw", metavar="FILE.png", help="save the photo with its boxes or mask")
    add("--try-preparations", action="store_true", help="rank the usual orders and scalings")


def _predict(call: Call) -> Outcome:
    model, options = call.model(), call.options
    wishes = call.decoding() | {"runtime": options.runtime}
    if options.try_preparations:
        ranking = model.try_preparations(call.inputs(model), **wishes)
        return Outcome(ranking, ranking.report, lambda: {"ranking": [a.to_json() for a in ranking]})
    prediction = model.predict(call.inputs(model), **wishes)
    if options.output:
        prediction.save(call.path(options.output))
    if options.draw:
        from layerscope.analyses.pictures.paint import save_picture

        save_picture(prediction.draw(), call.path(options.draw))
    return Outcome(
        prediction,
        prediction.report,
        lambda: {
            "model": model.name,
            "inputs": [item.to_json() for item in prediction.inputs.values()],
            "outputs": [tensor.to_json() for tensor in prediction.tensors],
            "decoded": prediction.reading and prediction.reading.to_json(),
        },
    )


def _truncate_arguments(parser: Parser) -> None:
    parser.add_argument("at", metavar="NAME", nargs="+", help="a tensor or node to end at")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="where to save it (MODEL.truncated.*, if free)"
    )

    parser.add_argument(
        "--untyped", action="store_true", help="allow an output of unknown dtype or rank"
    )


def _truncate(call: Call) -> Outcome:
    model = call.model()
    head = model.truncate(
        *(call.name(at, model) for at in call.options.at), untyped=call.options.untyped
    )
    if call.options.output:
        path = call.path(call.options.output)
    else:
        path = derived_name(model.name, "truncated", head.source.suffix)
        if Path(path).exists():
            raise UsageError(f"`{path}` exists. Name the file to write with `-o`.")
    saved = head.save(path)
    report = head.report()
    return Outcome(
        head,
        lambda: replace(report, title=f"Saved {saved}: {report.title}"),
        lambda: {
            "path": str(saved),
            "nodes": len(head.nodes),
            "inputs": [{"name": port.name, "type": str(port.type)} for port in head.inputs],
            "outputs": [{"name": port.name, "type": str(port.type)} for port in head.outputs],
        },
    )


def _check_arguments(parser: Parser) -> None:
    add_inputs(parser)
    parser.add_argument(
        "--runtime", metavar="RELEASE", help="the application's onnxruntime: 1.16.3"
    )
    parser.add_argument(
        "--repair", metavar="FILE", help="apply the repairs on offer, and save there"
    )


def _check(call: Call) -> Outcome:
    from layerscope.api.check import Check, check

    options = call.options
    try:
        model = call.model()
    except ModelError as error:
        found = Check([error.finding], None, None, None)
    else:
        found = check(model, call.inputs(model), options.runtime)
    if options.repair and (found := found.repaired()).repairs and found.model:
        found.model.save(call.path(options.repair))
    return Outcome(found, None, found.to_json, found.has_errors)


VERBS = {
    verb.name: verb
    for verb in (
        Verb(
            "shapes",
            "Run a model and list each tensor's shape and statistics.",
            _shapes_arguments,
            _shapes,
        ),
        Verb(
            "predict",
            "Run a model as an application would, and show its outputs.",
            _predict_arguments,
            _predict,
        ),
        Verb("check", "Say what is wrong with a model, and repair it.", _check_arguments, _check),
        Verb(
            "truncate",
            "Save a model that ends at the given tensors or nodes.",
            _truncate_arguments,
            _truncate,
            "name",
        ),
        *analysing.VERBS,
    )
}


def verbs_help() -> str:
    return "verbs:\n" + "\n".join(f"  {verb.name:10}{verb.summary}" for verb in VERBS.values())
