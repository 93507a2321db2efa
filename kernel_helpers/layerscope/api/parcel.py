"""A model in a form that can go to another process or machine, which needs no shared disk."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from layerscope.api.loading import load
from layerscope.api.model import Model
from layerscope.inputs.hints import CONFIG, folders_around


@dataclass(frozen=True)
class Parcel:
    name: str
    file: str
    contents: dict[str, bytes] = field(repr=False)  # by relative path
    options: dict[str, Any]
    original: Any

    @classmethod
    def of(cls, model: Model) -> "Parcel":
        source, file = model.source, f"model{model.source.suffix}"
        with TemporaryDirectory(prefix="layerscope-") as folder:
            model.save(Path(folder, file))
            paths = (path for path in Path(folder).rglob("*") if path.is_file())
            contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        configs = (place / CONFIG for place in folders_around(source.folder))
        if config := next(filter(Path.is_file, configs), None):
            contents[CONFIG] = config.read_bytes()
        return cls(model.name, file, contents, dict(source.options), model.original)

    def unpacked(self, folder: Path) -> Model:
        for name, content in self.contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        source = load(folder / self.file, **self.options).source
        source.name = self.name
        return Model(source, self.original)
