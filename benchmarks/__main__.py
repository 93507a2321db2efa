"""Measure layerscope beside plain onnxruntime, Polygraphy and Netron, and print the tables.

    python benchmarks [SECTION ...] [--rounds 5] [--only TEXT]

Each measurement is a fresh process, and the sides take turns. Figures are medians.
"""

import argparse
import compileall
import os
import platform
from importlib import import_module, metadata
from pathlib import Path

from models import TUNED, UNTUNED

SECTIONS = {
    "traces": "runs",
    "repeats": "runs",
    "checks": "runs",
    "commands": "runs",
    "starts": "runs",
    "features": "scaling",
    "endurance": "scaling",
    "core_ml": "core_ml",
    "page": "page",
}
BY_CASE = ("traces", "repeats", "commands")

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--only", default="", help="only the cases whose name has this")
parser.add_argument("--untuned", action="store_true", help="leave out the tuned cases")
parser.add_argument("--tuned", action="store_true", help="leave out the untuned cases")
options = parser.parse_args()
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")

# As pip does on installing, for the peers too.
compileall.compile_dir(Path(__file__).parents[1] / "kernel_helpers", quiet=1)
versions = (f"{name} {metadata.version(name)}" for name in ("onnxruntime", "polygraphy", "netron"))
print(
    f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}",
    *versions,
    sep=", ",
)
for section in options.sections or SECTIONS:
    groups = [TUNED] * (not options.untuned) + [UNTUNED] * (
        section in BY_CASE and not options.tuned
    )
    for group in groups:
        if cases := [case for case in group if options.only in str(case)]:
            getattr(import_module(SECTIONS[section]), section)(cases, options.rounds)
