"""From the words on a command line to a model and its inputs."""

import argparse
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NoReturn

from layerscope.api.loading import is_module, load
from layerscope.core.errors import UsageError
from layerscope.core.files import is_package, local_path

if TYPE_CHECKING:
    from layerscope.api.model import Model

VARIABLE = re.compile(r"\$(\w+)|\{(\w+)\}")
PICTURE_OPTIONS = (
    "order",
    "scale",
    "mean",
    "std",
    "fit",
    "align",
    "pad",
    "size",
    "layout",
    "batch",
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


@dataclass(frozen=True)
class Call:
    """One use of a verb. In a notebook, `variables` may stand for the model and its inputs."""

    options: argparse.Namespace
    variables: Mapping[str, Any] = field(default_factory=dict)
    extra_inputs: Sequence[Any] = ()  # the value of a `%%scope` cell

    def resolve(self, word: str) -> Any:
        """A file of that name comes first, unless the word is written `$name` or `{name}`."""
        if explicit := VARIABLE.fullmatch(word):
            return self.variables.get(explicit[1] or explicit[2], word)
        if word in self.variables and not (os.path.isfile(word) or is_package(word)):
            return self.variables[word]
        return self.path(word)

    def path(self, word: str) -> str:
        """With `$name` and `{name}` filled in from the variables that hold a path or a number."""

        def fill(match: re.Match[str]) -> str:
            value = self.variables.get(match[1] or match[2])
            return str(value) if isinstance(value, str | os.PathLike | int) else match[0]

        return word if os.path.isfile(word) else VARIABLE.sub(fill, word)

    def name(self, word: str, model: "Model") -> str:
        """A tensor or node. The model's own names come before `$name` and `{name}`."""
        return word if model.directory.candidates(word) else self.path(word)

    def model(self, word: str | None = None) -> "Model":
        """By default, the first one."""
        options = vars(self.options)
        source = self.resolve(word or options["model"])
        if is_module(source):
            return load(source, self.example())
        model = load(source)
        # Of two models, only one may be of the format that an option is for.
        is_alone = not (options.get("other") or options.get("against"))
        if options.get("library") and (is_alone or model.source.suffix == ".onnx"):
            model = load(model, libraries=map(self.path, options["library"]))
        if options.get("function") and (is_alone or model.functions):
            model = load(model, function=options["function"])
        if options.get("stage") and (is_alone or model.source.stages):
            model = model.stage(options["stage"])
        return model

    def example(self) -> Any:
        """The inputs, as the arguments of a PyTorch module."""
        given = [*self.extra_inputs, *map(self.resolve, vars(self.options).get("inputs", ()))]
        return given[0] if len(given) == 1 else tuple(given) or None

    def preparation(self) -> dict[str, Any]:
        given = vars(self.options)
        return {name: given[name] for name in PICTURE_OPTIONS if given[name] is not None}

    def decoding(self) -> dict[str, Any]:
        labels, decoder = self.options.labels, self.options.decoder
        own = self.variables.get(decoder)
        return {
            "labels": labels and self.resolve(labels),
            "decoder": own if callable(own) else decoder,
            "threshold": self.options.threshold,
        }

    def inputs(self, model: "Model") -> Any:
        from layerscope.inputs.feed import assign

        if model.original and not any("=" in word for word in self.options.inputs):
            example = self.example()
            if not isinstance(example, str):
                return example
        graph = model.source.graph
        ports = {port.name: port for port in (*graph.main.inputs, *graph.defaults)}
        named, unnamed = {}, [*self.extra_inputs]
        for word in self.options.inputs:
            name = max((n for n in ports if word.startswith(f"{n}=")), key=len, default=None)
            if name is None and "=" in word and not os.path.exists(local_path(word)):
                assign(graph, {word.partition("=")[0]: None})  # Raises, naming the real inputs.
            if name is None:
                unnamed.append(self.resolve(word))
            else:
                given = self.resolve(word.removeprefix(f"{name}="))
                is_literal = isinstance(given, str) and (
                    ports[name].dtype != object or given[:1] == "["
                )
                named[name] = _literal(given) if is_literal else given
        free = [port.name for port in model.inputs if port.name not in named]
        if len(unnamed) == 1 and (free or not named):
            assigned = assign(graph, unnamed[0], already_given=named)
            named = {port.name: item for port, item in assigned.items()} | named
        elif len(unnamed) > len(free):
            raise UsageError(
                f"{len(unnamed)} inputs were given for {len(free)} that the model has left."
            )
        else:
            named |= dict(zip(free, unnamed, strict=False))
        return self._with_picture_options(named) or None

    def _with_picture_options(self, inputs: dict[str, Any]) -> dict[str, Any]:
        from layerscope.inputs.feed import is_picture
        from layerscope.inputs.image import ImageInput, image

        if not (wishes := self.preparation()):
            return inputs
        pictures = {name: item for name, item in inputs.items() if is_picture(item)}
        if not pictures:
            raise UsageError(f"`--{next(iter(wishes))}` is for pictures, and no input is one.")
        for name, item in pictures.items():
            before = vars(item) if isinstance(item, ImageInput) else {"source": item}
            inputs[name] = image(**before | wishes)
        return inputs


def _literal(text: str) -> Any:
    """`sr=16000` and `scales=[0.6,1,0.8]` are values. Anything else is a path."""
    try:
        return text if os.path.isfile(text) else json.loads(text)
    except ValueError:
        return text


def split_words(line: str) -> list[str]:
    """As a shell does, except that a backslash is itself: Windows paths are full of them."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise UsageError("A quotation mark is not closed.") from None


def model_parser(program: str, description: str, epilog: str | None = None) -> Parser:
    style = argparse.RawDescriptionHelpFormatter
    parser = Parser(program, description=description, epilog=epilog, formatter_class=style)
    parser.add_argument("model", metavar="MODEL", help="an ONNX or Core ML model")
    parser.add_argument("--function", help="of a Core ML model that has several")
    parser.add_argument("--library", action="append", help="of custom operators, for ONNX")
    parser.add_argument("--stage", help="use only this model of a Core ML pipeline")
    return parser


def add_inputs(parser: Parser) -> None:
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="*",
        default=[],
        help="a picture, .npy or .npz; NAME=PATH or NAME=[1,2] names its input; made up if absent",
    )
    add_preparation(parser)


def add_preparation(parser: Parser) -> None:
    add = parser.add_argument_group("pictures: (pixel * scale - mean) / std").add_argument
    add("--order", choices=["rgb", "bgr"], type=str.lower)
    add("--scale", type=number, help="1 for 0-255, 1/255 for 0-1")
    add("--mean", type=numbers, metavar="A,B,C")
    add("--std", type=numbers, metavar="A,B,C")
    add("--fit", choices=["letterbox", "stretch", "crop"])
    add("--align", choices=["center", "top-left"])
    add("--pad", type=int, help="the padding's grey level (114)")
    add("--size", type=size, metavar="WxH", help="for an input of flexible size")
    add("--batch", type=int, metavar="N", help="copies of it, for an input of flexible batch")
    add("--layout", choices=["nchw", "nhwc"], type=str.lower, help="if the model leaves it open")


def add_decoding(parser: Parser) -> Any:
    group = parser.add_argument_group("reading the outputs")
    add = group.add_argument
    add("--labels", metavar="FILE", help="the classes' names, one a line or in JSON")
    add("--decoder", help="nms, yolov5, yolov8, yolox, end-to-end, ssd, classes or mask")
    add("--threshold", type=float, help="the least score of a box (0.25)")
    return group


# argparse names these functions in its messages.
def number(text: str) -> float:
    try:
        return float(Fraction(text))
    except ArithmeticError:
        raise ValueError(text) from None


def numbers(text: str) -> list[float]:
    return [number(part) for part in text.split(",")]


def size(text: str) -> tuple[int, ...] | int:
    sides = tuple(map(int, re.split("[x×X]", text)))
    return sides[0] if len(sides) == 1 else sides
