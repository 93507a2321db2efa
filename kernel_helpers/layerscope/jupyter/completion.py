"""Tab completion in `%scope`: verbs, options, paths, and the names in the model."""

import argparse
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion

from layerscope.commands.arguments import Call, Parser, split_words
from layerscope.commands.verbs import VERBS
from layerscope.core.errors import LayerscopeError

MAGIC = re.compile(r"\s*(?:\w+\s*=\s*)?%%?scope\s+")
# The last word, in which a quotation mark may still be open.
WORDS = re.compile(r"""((?:(?:[^\s'"]|'[^']*'|"[^"]*")*\s)*)(.*)""")

Option = tuple[str, str]  # its text, and its kind as the menu shows it


class ScopeMatcher:
    matcher_api_version = 2
    matcher_identifier = "layerscope"
    matcher_priority = 100

    def __init__(self, shell: Any, view_parser: Parser) -> None:
        self._shell = shell
        self._view_parser = view_parser
        self.__qualname__ = type(self).__qualname__  # IPython treats matchers as functions.

    def __call__(self, context: CompletionContext) -> dict[str, Any]:
        line = context.text_until_cursor
        magic = MAGIC.match(line)
        parts = WORDS.fullmatch(line[magic.end() :]) if magic else None
        if not parts:
            return {"completions": []}
        before, typed = split_words(parts[1]), parts[2]
        prefix = typed.replace("'", "").replace('"', "")
        options = dict(self._options(before, prefix))
        completions = [
            SimpleCompletion(_quoted(text), type=kind)
            for text, kind in options.items()
            if text.startswith(prefix) and text.isprintable()
        ]
        return {
            "completions": completions,
            "matched_fragment": typed,
            "suppress": True,
            "ordered": True,
        }

    def _options(self, before: list[str], prefix: str) -> Iterator[Option]:
        verb = VERBS.get(before[0]) if before else None
        parser = verb.parser("") if verb else self._view_parser
        flags = parser._option_string_actions
        positional, pending = [], None
        for word in before[bool(verb) :]:
            if pending or word not in flags:
                positional += [] if pending else [word]
                pending = None
            elif flags[word].nargs != 0:
                pending = flags[word]
        model = positional[0] if positional else None

        if pending and pending.choices:
            yield from ((choice, "value") for choice in pending.choices)
        elif pending:
            yield from self._names(model) if pending.metavar == "NAME" else _paths(prefix)
        elif prefix.startswith("-"):
            yield from ((flag, "option") for flag in flags)
        elif model and verb and verb.positional == "name":
            yield from self._names(model)
        else:
            if not before:
                yield from ((name, "verb") for name in VERBS)
            name, equals, rest = prefix.rpartition("=")
            for text, kind in (*_paths(rest), *self._variables(rest)):
                yield name + equals + text, kind
            yield from self._input_names(model)

    def _variables(self, prefix: str) -> Iterator[Option]:
        names = self._shell.user_ns.keys() - self._shell.user_ns_hidden.keys() if prefix else ()
        return ((name, "variable") for name in sorted(names))

    def _open(self, word: str | None) -> Any:
        with suppress(LayerscopeError):
            return word and Call(argparse.Namespace(model=word), self._shell.user_ns).model()
        return None

    def _input_names(self, word: str | None) -> Iterator[Option]:
        model = self._open(word)
        return ((f"{port.name}=", "input") for port in (model.inputs if model else ()))

    def _names(self, word: str | None) -> Iterator[Option]:
        if model := self._open(word):
            graph = model.source.graph
            yield from (
                (value.name, "tensor") for value in graph.values if value.role != "constant"
            )
            yield from ((node.name, "node") for node in graph.nodes if not node.is_constant)


def _paths(prefix: str) -> Iterator[Option]:
    start = os.path.basename(prefix)
    folder = prefix.removesuffix(start)
    with suppress(OSError), os.scandir(os.path.expanduser(folder) or ".") as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if start or not entry.name.startswith("."):
                yield folder + entry.name + "/" * entry.is_dir(), "path"


def _quoted(text: str) -> str:
    return shlex.quote(text) if re.search(r"""[\s'"]""", text) else text
