"""One peer's fits in a child process, so that a slow or crashing one can be cut off."""

import math
import multiprocessing
import os
import signal
import time
import warnings
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from cluster import scattered
from peers import Peer
from workloads import SPECS, load, objective

SET_UP_SECONDS = 120  # for imports, data and just-in-time compilation


class Trial(NamedTuple):
    seconds: float
    objective: float = math.inf  # infinite if the fit was cut off or failed
    error: str = ""


def serve(name: str, peer: Peer, pipe: Connection) -> None:
    os.setsid()  # so that the peer's own workers end with this process
    warnings.simplefilter("ignore")
    X, y, _ = load(name)
    try:
        with scattered(X, y) if name == "cluster" else nullcontext((X, y)) as (X, y):
            step = max(len(y) // 300, 1)
            peer.fit(X[::step], y[::step], SPECS[name], peer.warm_up_tol)
            pipe.send("ready")
            while True:
                tol = pipe.recv()
                start = time.perf_counter()
                model = peer.fit(X, y, SPECS[name], tol)
                pipe.send(time.perf_counter() - start)
                pipe.send(objective(name, model))
    except Exception as error:
        pipe.send(RuntimeError(repr(error)))


class Runner:
    """Runs a peer at one tolerance after another. The child starts on first use."""

    def __init__(self, name: str, peer: Peer) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["sklearn.linear_model", "sklearn.datasets"])
        self.pipe, self.far_end = context.Pipe()
        self.child = context.Process(target=serve, args=(name, peer, self.far_end))

    def receive(self, seconds: float) -> float:
        if not self.pipe.poll(seconds):
            raise TimeoutError
        if isinstance(message := self.pipe.recv(), Exception):
            raise message
        return message

    def run(self, tol: float, limit: float) -> Trial:
        try:
            if self.child.pid is None:
                self.child.start()
                self.far_end.close()
                self.receive(SET_UP_SECONDS)
            self.pipe.send(tol)
            return Trial(self.receive(limit), self.receive(SET_UP_SECONDS))
        except TimeoutError:
            return Trial(limit)
        except (RuntimeError, EOFError, OSError) as error:
            return Trial(0.0, error=str(error) or "crashed")

    def close(self) -> None:
        if self.child.pid is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
            self.child.kill()
            self.child.join()
        self.pipe.close()
