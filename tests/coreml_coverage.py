"""Writes the coverage table at the end of docs/coreml.md, from the registry."""

from collections import defaultdict
from pathlib import Path

from coremltools.proto import Model_pb2

import layerscope.formats.coreml.operators  # noqa: F401  Fills the registry.
from layerscope.formats.coreml.lowering import control, registry

PAGE = Path(__file__).parents[1] / "docs/coreml.md"
HEADING = "## Coverage\n"


def family_of(function):
    return function.__module__.rpartition(".")[2].removesuffix("_layers").capitalize()


def table():
    newest = {name: versions[max(versions)] for name, versions in registry.OPERATORS.items()}
    columns = [
        {name: entry.function for name, entry in lowerings.items()} | steering
        for lowerings, steering in (
            (registry.LAYERS, control.CONTROL_LAYERS),
            (newest, control.CONTROL_OPERATORS),
            (registry.STAGES, {}),
        )
    ]
    rows = defaultdict(lambda: ([], [], []))
    for at, column in enumerate(columns):
        for name in sorted(column, key=str.lower):
            rows[family_of(column[name])][at].append(name)
    kinds = {field.name for field in Model_pb2.Model.DESCRIPTOR.oneofs_by_name["Type"].fields}
    containers = {kind for kind in kinds if kind.startswith(("neural", "pipeline", "mlProgram"))}
    rows["Containers"] = ([], ["const"], sorted(containers))
    lacking = sorted(kinds - containers - registry.STAGES.keys())
    lines = [
        ("Family", "NeuralNetwork layers", "ML Program operators", "Model types"),
        *((family, *map(", ".join, cells)) for family, cells in sorted(rows.items())),
        ("**Need a function**", "custom", "custom_layer", ", ".join(lacking)),
    ]
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in lines)
    return "".join([HEADING, "\n", head, "|---|---|---|---|\n", *body])


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + table())
