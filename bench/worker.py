"""A process for a peer with its own thread pool. It is stopped between turns, so it cannot spin."""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection

from bench.spec import Prepared

PR_SET_PDEATHSIG = 1


def serve(pipe: Connection) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # Stopped, it would never see EOF.
    prepared = None
    while True:
        prepare = pipe.recv()
        try:
            if prepare:
                prepared = None  # Frees the previous row's weights first.
                prepared = prepare()
                pipe.send(prepared.note)
            elif prepared:
                pipe.send(prepared.sample())
        except Exception as error:
            pipe.send(error)


class Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=serve, args=(other_end,))
        self.process.start()
        other_end.close()

    def ask(self, request: Callable[[], Prepared] | None) -> str | float:
        assert self.process.pid
        os.kill(self.process.pid, signal.SIGCONT)
        self.pipe.send(request)
        answer: str | float | Exception = self.pipe.recv()
        os.kill(self.process.pid, signal.SIGSTOP)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def prepare(self, prepare: Callable[[], Prepared]) -> str:
        """Returns the contender's note."""
        return str(self.ask(prepare))

    def sample(self) -> float:
        return float(self.ask(None))

    def is_alive(self) -> bool:
        return self.process.is_alive()

    def close(self) -> None:
        self.process.kill()
        self.process.join()
