"""Independent pieces of work, run in this process or on a Dask cluster with the same result."""

import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from cfl.errors import CflError, first_line
from cfl.runtime.threads import running_ahead

T = TypeVar("T")
R = TypeVar("R")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
CONNECT_SECONDS = 10
# Tasks that wait for each worker: enough to keep it busy, and few enough to bound memory.
QUEUED = 2
# Dask has workers hand every freed block back to the system. A network frees and takes large ones
# for each token, and would spend a third of its time on that.
KEEP_FREED_MEMORY = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}


@dataclass(frozen=True)
class Workers:
    workers: int | None = None
    """The size of a local cluster to start."""
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers and self.scheduler:
            raise CflError("Give --workers for a local cluster, or --scheduler for a running one.")

    def map(self, work: Callable[[T], R], tasks: Iterable[T], locally: Mapper = map) -> Iterator[R]:
        """Results in the tasks' order. `work`, with any model in it, reaches each worker once.

        Where there is no cluster, `locally` maps them.
        """
        if self.workers is None and self.scheduler is None:
            yield from locally(work, tasks)
            return
        with self._client() as client, _installed(client, work) as name:
            # In a wrapper, Dask does not search the task's lists and tuples for keys.
            started = (client.submit(_run, name, _Sealed(task), pure=False) for task in tasks)
            ahead = running_ahead(started, lambda: QUEUED * max(1, len(client.nthreads())))
            yield from map(_result, ahead)

    @contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            import dask
            import distributed
        except ImportError:
            raise CflError(
                '--workers and --scheduler need Dask: pip install "dask[distributed]"'
            ) from None
        with ExitStack() as stack:
            target: Any = self.scheduler
            if self.workers is not None:
                threads = str(max(1, (os.cpu_count() or 1) // self.workers))
                limits = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
                stack.enter_context(dask.config.set(KEEP_FREED_MEMORY))
                target = stack.enter_context(
                    distributed.LocalCluster(
                        n_workers=self.workers,
                        threads_per_worker=1,
                        host="127.0.0.1",
                        dashboard_address="127.0.0.1:0",
                        scheduler_kwargs={"dashboard": False},
                        silence_logs=logging.CRITICAL,
                        memory_limit=0,
                        env=limits,
                    )
                )
            try:
                client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise CflError(
                    f"No Dask scheduler at {self.scheduler}: {first_line(error)}"
                ) from None
            yield stack.enter_context(client)


class _Sealed:
    def __init__(self, task: Any) -> None:
        self.task = task


@contextmanager
def _installed(client: Any, work: Callable[[Any], Any]) -> Iterator[str]:
    """As a plugin, the work also reaches a worker that joins late or is restarted."""
    import distributed

    class Holder(distributed.WorkerPlugin):
        def __init__(self, work: Callable[[Any], Any]) -> None:
            self.work = work

    name = f"cfl-{uuid.uuid4().hex}"
    client.register_plugin(Holder(work), name=name)
    try:
        yield name
    finally:
        client.unregister_worker_plugin(name)


def _run(name: str, sealed: _Sealed) -> Any:
    import distributed

    return distributed.get_worker().plugins[name].work(sealed.task)


def _result(future: Any) -> Any:
    import distributed

    try:
        return future.result()
    except distributed.KilledWorker:
        raise ChildProcessError(
            "Dask workers died repeatedly on one piece of work. Give them more memory, "
            "and run the command again"
        ) from None
