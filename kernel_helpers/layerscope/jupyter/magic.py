"""`%scope` and `%%scope`."""

import ast
import json
from typing import Any

from IPython.core.magic import no_var_expand

from layerscope.commands.arguments import (
    Call,
    Parser,
    add_decoding,
    add_inputs,
    model_parser,
    split_words,
)
from layerscope.commands.verbs import VERBS, verbs_help
from layerscope.core.errors import UsageError
from layerscope.jupyter.completion import ScopeMatcher
from layerscope.runtime.pool import POOL

DESCRIPTION = """\
Run a model and draw its graph with live shapes, beside Netron.

MODEL and each INPUT may be a Python variable. `%%scope` takes one more input from the last
expression of its cell. `%scope VERB ...` is the command `layerscope VERB ...`."""


def register(shell: Any) -> None:
    POOL.warm()

    # IPython would evaluate any {expression} in the line, and tensor names come from the model.
    @no_var_expand
    def scope(line: str, cell: str | None = None) -> Any:
        return _run(shell, split_words(line), cell)

    scope.__doc__ = view_parser().format_help()
    shell.register_magic_function(scope, "line_cell")
    matchers = shell.Completer.custom_matchers
    matchers[:] = [matcher for matcher in matchers if not isinstance(matcher, ScopeMatcher)]
    matchers.append(ScopeMatcher(shell, view_parser()))


def view_parser() -> Parser:
    parser = model_parser("%scope", DESCRIPTION, verbs_help())
    add_inputs(parser)
    add_decoding(parser)
    return parser


def _run(shell: Any, words: list[str], cell: str | None) -> Any:
    verb = VERBS.get(words[0]) if words else None
    parser = verb.parser("%scope") if verb else view_parser()
    if verb and verb.is_drawn:
        parser.add_argument("--text", action="store_true", help="show the table, not the graphs")
    if not words or {"-h", "--help"} & set(words):
        print(parser.format_help())
        return None
    options = parser.parse_intermixed_args(words[1:] if verb else words)
    extra = [] if cell is None else [_last_expression(shell, cell)]
    call = Call(options, shell.user_ns, extra)
    if verb is None:
        return _view(call)
    outcome = verb.run(call)
    if options.json:
        print(json.dumps(outcome.to_json()))
        return None
    if verb.is_drawn and not (options.text or vars(options).get("all")):
        from layerscope.jupyter.widget import view

        return view(outcome.result)
    return outcome


def _view(call: Call) -> Any:
    from layerscope.api.trace import Trace
    from layerscope.jupyter.pairs import Subject
    from layerscope.jupyter.widget import view

    if isinstance(given := call.resolve(call.options.model), Trace):
        return view(given, call.inputs(given.model), **call.decoding())
    if isinstance(given, Subject):
        return view(given)
    model = call.model()
    return view(model, call.inputs(model), **call.decoding())


def _last_expression(shell: Any, cell: str) -> Any:
    source = shell.transform_cell(cell)
    name = shell.compile.cache(source)  # so that a traceback shows the cell's lines
    module = ast.parse(source, name)
    last = module.body.pop() if module.body else None
    if not isinstance(last, ast.Expr):
        raise UsageError("A `%%scope` cell ends with an expression, whose value is the input.")
    exec(compile(module, name, "exec"), shell.user_ns)
    return eval(compile(ast.Expression(last.value), name, "eval"), shell.user_ns)
