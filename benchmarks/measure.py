"""The time and memory of a command. Linux only."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

Command = list[str | Path]

# A child's peak starts at that of the process that forked it, so the benchmark does not fork the command itself.
GNU_TIME = ["/usr/bin/time", "--format=%M", "--output"]
PATIENCE = 2


@dataclass(frozen=True)
class Cost:
    seconds: float
    # With the pages of mapped files.
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


class Failed(Exception):
    pass


def cost(command: Command) -> Cost:
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        done = subprocess.run([*GNU_TIME, peak.name, *command], capture_output=True, text=True, errors="replace")
        seconds = time.perf_counter() - start
        if done.returncode:
            raise Failed(f"{' '.join(map(str, command))}\n{done.stderr}")
        return Cost(seconds, int(peak.read()) / 1024)


def least_cost(command: Command, output: Path | None = None) -> Cost:
    """The fastest of up to five runs. No new one starts after `PATIENCE` seconds."""
    runs: list[Cost] = []
    while len(runs) < 5 and sum(each.seconds for each in runs) < PATIENCE:
        if output:
            output.unlink(missing_ok=True)
        runs.append(cost(command))
    return min(runs, key=lambda each: each.seconds)


def matched_costs(short: Command, long: Command, times: int) -> tuple[Cost, Cost]:
    """The mean of `times` short runs, and one long run in their midst.

    A machine's speed drifts. One short run can fall wholly into a quiet spell, and a long one cannot.
    """
    before = [cost(short) for _ in range(times // 2)]
    middle = cost(long)
    runs = before + [cost(short) for _ in range(times - len(before))]
    return Cost(fmean(run.seconds for run in runs), fmean(run.megabytes for run in runs)), middle


def anonymous_cost(command: Command) -> Cost:
    """Its memory is what no file backs, sampled 200 times a second."""
    os.sync()
    start, peak, ended = time.perf_counter(), 0, threading.Event()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def watch() -> None:
        nonlocal peak
        with open(f"/proc/{process.pid}/statm", "rb", buffering=0) as status:
            while not ended.wait(0.005):
                try:
                    _, resident, shared = map(int, os.pread(status.fileno(), 200, 0).split()[:3])
                except ProcessLookupError:
                    return
                peak = max(peak, (resident - shared) * os.sysconf("SC_PAGE_SIZE"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    status, seconds = process.wait(), time.perf_counter() - start
    ended.set()
    watcher.join()
    if status:
        raise Failed(" ".join(map(str, command)))
    return Cost(seconds, peak / 2**20)


def python(code: str, *arguments: Path) -> Command:
    """The code finds the arguments as `a` and `b`."""
    return [sys.executable, "-c", f"import sys; a, b, *_ = *sys.argv[1:], None; {code}", *arguments]
