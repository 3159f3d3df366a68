"""Ways to call a runtime, which refuses some models and aborts on others."""

import faulthandler
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, Generic, Self, TypeVar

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
            outcome = answer_of(work)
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


class Worker(Generic[T]):
    """Does many jobs in one other process, which is started again after it has crashed or hung."""

    def __init__(self, work: Callable[[Any], T], seconds: float = HANG_SECONDS):
        self.work, self.seconds = work, seconds
        self.child: tuple[int, Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __call__(self, job: Any) -> T | Fault:
        _, pipe = self.child or self.start()
        pipe.send(job)
        try:
            outcome = pipe.recv()
        except (EOFError, ConnectionError):
            return Fault("crash", f"the runtime ended with status {self.stop()}")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def start(self) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        if not (child := os.fork()):
            try:
                ours.close()
                faulthandler.disable()
                for stream in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                while True:
                    job = theirs.recv()
                    signal.setitimer(signal.ITIMER_PROF, self.seconds)
                    theirs.send(answer_of(partial(self.work, job)))
            finally:
                os._exit(0)
        theirs.close()
        self.child = child, ours
        return self.child

    def stop(self) -> int:
        """Returns the status with which the process ended."""
        if not self.child:
            return 0
        (child, pipe), self.child = self.child, None
        pipe.close()
        os.kill(child, signal.SIGKILL)
        return os.waitpid(child, 0)[1]


def answer_of(work: Callable[[], T]) -> T | Fault | Exception:
    try:
        return unguarded(work)
    except Exception as error:
        error.add_note(traceback.format_exc())
        return error
