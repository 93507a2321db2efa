"""Answers for the page's controls that change a run's inputs."""

from dataclasses import replace
from functools import partial

from layerscope.analyses.pictures.paint import data_url
from layerscope.api.preparations import rank_preparations
from layerscope.core.errors import UsageError
from layerscope.inputs.image import ImageInput, image, scaled, scaling_of
from layerscope.inputs.picture import read_picture
from layerscope.inputs.prepared import PreparedInput
from layerscope.jupyter.inspecting import trace_of
from layerscope.jupyter.protocol import UPLOAD_BYTES, Json, Request
from layerscope.jupyter.session import Session

PICTURE_SETTINGS = ("size", "batch", "fit", "align", "order")


def _input(session: Session, request: Request) -> PreparedInput:
    inputs = trace_of(session).inputs
    if request.target not in inputs:
        raise UsageError(f"The model has no input `{request.target}`.")
    return inputs[request.target]


def upload(session: Session, request: Request) -> None:
    """A file comes in parts, since Jupyter drops a message of over 10 MB."""
    del session.upload[request.number("offset", len(session.upload)) :]
    if len(session.upload) + len(request.data) > UPLOAD_BYTES:
        session.upload.clear()
        raise UsageError(f"A picture may have at most {UPLOAD_BYTES >> 20} MB.")
    session.upload += request.data


def change_picture(session: Session, request: Request) -> None:
    """With `file`, the picture is the one just uploaded."""
    item, options = _input(session, request), request.options
    wish = item.wish
    if "file" in options:
        data, session.upload = bytes(session.upload), bytearray()
        picture = read_picture(data, request.text("file"))
        wish = replace(wish, source=picture) if wish else ImageInput(picture)
    if wish is None:
        raise UsageError(f"Give `{item.name}` a picture first.")
    scaling = options.get("scaling", scaling_of(wish))
    changes: Json = {name: options[name] or None for name in PICTURE_SETTINGS if name in options}
    wish = image(**vars(wish) | changes)
    if scaling:
        wish = scaled(wish, scaling, wish.order)
    elif "scaling" in options:
        wish = replace(wish, scale=None, mean=None, std=None)
    before = trace_of(session).prepared
    session.start(session.model.prepare(before.given | {item.name: wish}, sizes=before.sizes))


def change_size(session: Session, request: Request) -> None:
    """Of an open axis of the made-up inputs."""
    before = trace_of(session).prepared
    sizes = {**before.sizes, request.target: request.number("size")}
    session.start(session.model.prepare(before.given or None, sizes=sizes))


def input_picture(session: Session, request: Request) -> str:
    if not (picture := _input(session, request).picture):
        raise UsageError(f"`{request.target}` is no picture.")
    return data_url(picture)


def try_preparations(session: Session, _: Request) -> Json:
    wish, inputs = session.decoding, trace_of(session).prepared
    options: Json = vars(wish) | {"labels": wish.labels and wish.labels.names}
    ranking = rank_preparations(partial(session.model.predict, **options), inputs)
    return {"attempts": [attempt.to_json() for attempt in ranking]}
