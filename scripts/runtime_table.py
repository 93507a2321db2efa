"""Writes the table of what each release of onnxruntime can load, by installing each in turn.

python scripts/runtime_table.py
"""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

TABLE = Path(__file__).parents[1] / "kernel_helpers/layerscope/analyses/releases/table.json.gz"
OLDEST = (1, 16)
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
LIMITED_DOMAINS = ("", "ai.onnx.ml")


def numbers(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))


def write_probes(folder: Path) -> None:
    """A trivial model for each IR version and opset."""
    from onnx import parser

    def write(name: str, ir: int, imports: str) -> None:
        text = (
            f"<ir_version: {ir}, opset_import: [{imports}]> g (float x) => (float y) "
            f"{{ y = Neg(x) }}"
        )
        (folder / name).write_bytes(parser.parse_model(text).SerializeToString())

    for version in range(1, 60):
        write(f"ir{version}", version, '"": 13')
        write(f"opset{version}", 8, f'"": {version}')
        write(f"opsetai.onnx.ml{version}", 8, f'"": 13, "ai.onnx.ml": {version}')


def describe_installed(probes: Path) -> dict:
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as state

    onnxruntime.set_default_logger_severity(4)

    def newest(kind: str) -> int:
        for version in range(59, 0, -1):
            try:
                path = str(probes / f"{kind}{version}")
                onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
            except Exception:
                continue
            return version
        raise RuntimeError(f"No probe of {kind} loads.")

    def plain(types: list[str]) -> list[str]:
        return sorted(re.sub(r"^tensor\((\w+)\)$", r"\1", name) for name in types)

    schemas = [
        (
            f"{schema.domain}:{schema.name}",
            {
                "since": schema.since_version,
                "deprecated": schema.deprecated,
                "attributes": {name: a.required for name, a in sorted(schema.attributes.items())},
                "inputs": [[port.name, port.typeStr] for port in schema.inputs],
                "count": [schema.min_input, schema.max_input],
            },
        )
        for schema in state.get_all_operator_schema()
    ]
    kernels = [
        (
            f"{kernel.domain}:{kernel.op_name}",
            {
                "opsets": list(kernel.version_range),
                "types": {name: plain(t) for name, t in sorted(kernel.type_constraints.items())},
            },
        )
        for kernel in state.get_all_opkernel_def()
        if kernel.provider == "CPUExecutionProvider"
    ]
    limits = {"ir": newest("ir"), "opsets": {d: newest(f"opset{d}") for d in LIMITED_DOMAINS}}
    return {"limits": limits, "schemas": schemas, "kernels": kernels}


def describe(release: str, home: Path) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        install = ["install", "-q", "--no-deps", "--no-compile", "--target", folder]
        subprocess.run([*PIP, *install, f"onnxruntime=={release}"], check=True)
        paths = os.pathsep.join([folder, str(home / "numpy")])
        environment = os.environ | {"PYTHONPATH": paths, "ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run([sys.executable, __file__, str(home)], env=environment, check=True)
    return json.loads((home / "described.json").read_text())


def main() -> None:
    from onnx import defs

    index = subprocess.check_output([*PIP, "index", "versions", "onnxruntime"], text=True)
    listed = re.findall(r"\d+\.\d+\.\d+", index.splitlines()[1])
    releases = sorted((release for release in listed if numbers(release) >= OLDEST), key=numbers)
    # Each distinct fact is kept once, with a bit for each release that has it.
    masks = {kind: defaultdict(lambda: defaultdict(int)) for kind in ("schemas", "kernels")}
    limits = []
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        write_probes(home)
        subprocess.run([*PIP, "install", "-q", "--target", home / "numpy", "numpy<2"], check=True)
        for at, release in enumerate(releases):
            print(release, flush=True)
            described = describe(release, home)
            limits.append(described["limits"])
            for kind, facts in masks.items():
                for operator, fact in described[kind]:
                    facts[operator][json.dumps(fact)] |= 1 << at
    table = {
        kind: {
            operator: [json.loads(fact) | {"releases": mask} for fact, mask in sorted(own.items())]
            for operator, own in sorted(facts.items())
        }
        for kind, facts in masks.items()
    }
    # The runtime expands these where it has no kernel.
    functions = {
        f"{schema.domain}:{schema.name}"
        for schema in defs.get_all_schemas_with_history()
        if schema.has_function or schema.has_context_dependent_function
    }
    table |= {"releases": releases, "limits": limits, "functions": sorted(functions)}
    TABLE.write_bytes(gzip.compress(json.dumps(table, separators=(",", ":")).encode(), mtime=0))


if __name__ == "__main__":
    if sys.argv[1:]:
        home = Path(sys.argv[1])
        (home / "described.json").write_text(json.dumps(describe_installed(home)))
    else:
        main()
