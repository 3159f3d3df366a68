"""Ways to call a runtime, which refuses some models and aborts on others."""

import os
import pickle
import signal
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

HANG_SECONDS = 30


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str


Guard = Callable[[Callable[[], Any]], Any]


def unguarded(work: Callable[[], T]) -> T | Fault:
    try:
        return work()
    except (RuntimeError, ValueError) as error:
        return Fault("refusal", str(error))


def restart_clock() -> None:
    """Ends this process once it has computed for too long, however busy the machine is."""
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)


def isolated(work: Callable[[], T]) -> T | Fault:
    """Works in another process."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            restart_clock()
            try:
                outcome: object = unguarded(work)
            except Exception as error:
                error.add_note(traceback.format_exc())
                outcome = error
            with open(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    if status := os.waitpid(child, 0)[1]:
        return Fault("crash", f"the runtime ended with status {status}")
    outcome = pickle.loads(answer)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome  # type: ignore[return-value]
