"""Timing a fresh process, and watching the memory of all that it starts."""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SAMPLE_SECONDS = 0.005


def program(name):
    return Path(sys.executable).with_name(name)


def job(name, *arguments):
    """The command for a function of jobs.py."""
    return [sys.executable, Path(__file__).with_name("jobs.py"), name, *map(str, arguments)]


def figures(command):
    return json.loads(_output(command).splitlines()[-1])


def wall_seconds(command, allowed=(0,)):
    start = time.perf_counter()
    _output(command, allowed, subprocess.DEVNULL)
    return time.perf_counter() - start


def _output(command, allowed=(0,), target=subprocess.PIPE):
    done = subprocess.run(command, stdout=target, stderr=subprocess.PIPE)
    if done.returncode not in allowed:
        sys.exit(f"{command} failed:\n{done.stderr.decode()[-2000:]}")
    return done.stdout


def resident_megabytes(process):
    with suppress(psutil.NoSuchProcess):
        return sum(own.memory_info().rss for own in (process, *process.children(True))) / 1e6
    return 0


def peak_megabytes(command):
    """Watching takes a processor's time, so this is never a timed run."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, resident_megabytes(process))
        time.sleep(SAMPLE_SECONDS)
    return peak


def in_turns(rounds, **sides):
    """Each side gives named figures. Returns their medians, by side."""
    turns = [{side: measure() for side, measure in sides.items()} for _ in range(rounds)]
    return {
        side: {key: statistics.median(turn[side][key] for turn in turns) for key in turns[0][side]}
        for side in sides
    }


def table(title, rows):
    """In Markdown. `rows` are dictionaries with the same keys."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    cells = ([f"{x:.3g}" if isinstance(x, float) else str(x) for x in line] for line in lines)
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in cells), sep="\n", flush=True)
