"""The `layerscope` command. It exits 1 for a fault in the model, and 2 for misuse."""

import io
import json
import os
import sys
from collections.abc import Sequence

import layerscope
from layerscope.commands.arguments import Call
from layerscope.commands.verbs import VERBS, verbs_help
from layerscope.core.errors import LayerscopeError, ModelError, StoppedError, UsageError

MODEL_FAULT, MISUSE, INTERRUPTED = 1, 2, 130
HELP = f"""\
usage: layerscope VERB MODEL ... [--json]

Run a model, see every tensor, and learn what is wrong.

{verbs_help()}

`layerscope VERB --help` lists a verb's options. In Jupyter, `%load_ext layerscope` and then
`%scope MODEL [INPUT ...]` draws the graph with its live shapes."""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal has our × and ✖.
    try:
        status = _run(words)
        sys.stdout.flush()
    except (KeyboardInterrupt, StoppedError):
        return INTERRUPTED
    except LayerscopeError as error:
        finding = error.finding if isinstance(error, ModelError) else None
        if "--json" in words:
            print(json.dumps({"error": str(error), "failure": finding and finding.to_json()}))
        print(f"layerscope: {error}", file=sys.stderr)
        return MODEL_FAULT if finding else MISUSE
    except MemoryError:
        print("layerscope: There is not enough memory.", file=sys.stderr)
        return MISUSE
    except BrokenPipeError:  # `| head` has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status


def _run(words: list[str]) -> int:
    match words:
        case []:
            print(HELP, file=sys.stderr)
            return MISUSE
        case ["-h" | "--help" | "help"]:
            print(HELP)
            return 0
        case ["--version"]:
            print(layerscope.__version__)
            return 0
    if words[0] not in VERBS:
        raise UsageError(f"`{words[0]}` is no verb. Start with one of: {', '.join(VERBS)}.")
    verb = VERBS[words[0]]
    options = verb.parser("layerscope").parse_intermixed_args(words[1:])
    outcome = verb.run(Call(options))
    print(json.dumps(outcome.to_json()) if options.json else outcome)
    return MODEL_FAULT if outcome.faulty else 0
