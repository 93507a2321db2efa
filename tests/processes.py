"""Watching processes, and running one as an ordinary user with little memory, disk and time."""

import ctypes
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import psutil

DROP_CAPABILITY, IGNORES_PERMISSIONS = 24, (1, 2)  # of Linux's prctl
DRIVER = """
import sys, layerscope as ls
for code in sys.argv[1:]:
    try:
        exec(code)
    except ls.LayerscopeError as error:
        print(f"{type(error).__name__}: {error}".replace("\\n", " "))
"""


def confined(folder, *steps, memory=2 << 30, file_size=resource.RLIM_INFINITY, seconds=60):
    """The lines that the steps print, with one for each error of ours. Any other error fails."""

    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        for capability in IGNORES_PERMISSIONS if os.geteuid() == 0 else ():
            assert ctypes.CDLL(None).prctl(DROP_CAPABILITY, capability, 0, 0, 0) == 0

    done = subprocess.run(
        [sys.executable, "-B", "-c", DRIVER, *steps],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent), "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=confine,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
