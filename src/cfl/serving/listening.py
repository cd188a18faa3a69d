"""A server's socket, and running it until it is told to stop."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress

import uvicorn

from cfl.errors import CflError
from cfl.runtime.hosts import is_loopback_host
from cfl.serving.gate import TOKEN_VARIABLE
from cfl.serving.routes import make_app
from cfl.serving.server import Server

# Docker kills a process 10 seconds after it has told it to stop, and the last flush needs some.
SHUTDOWN_SECONDS, LAST_PIECE_SECONDS = 5, 1


def bind(host: str, port: int) -> socket.socket:
    """Open a listening socket, and refuse one that other machines reach unless there is a token."""
    if not (is_loopback_host(host) or _token()):
        raise CflError(
            f"Other machines could reach {host}, so it needs a bearer token. Put a long random "
            f"one in {TOKEN_VARIABLE}, or leave out --host."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise CflError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port."
        ) from None
    # Without it, each answer on a reused connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(server: Server, listener: socket.socket, names: Collection[object]) -> None:
    """Serve HTTP until SIGTERM or Ctrl-C, give unanswered requests a few seconds, and close.

    `names` are as for `make_app`.
    """
    web = uvicorn.Server(
        uvicorn.Config(
            make_app(server, _token(), names),
            log_level="warning",
            access_log=False,
            lifespan="off",
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
    )
    # uvicorn raises the signal again as it ends, before the last rows have been moved.
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for stop in (signal.SIGTERM, signal.SIGINT):
            handlers[stop] = signal.signal(stop, web.handle_exit)
    host, port = listener.getsockname()[:2]
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(f"Serving {' and '.join(server.versions)} at {address}", file=sys.stderr, flush=True)
    try:
        _allow_many_connections()
        web.run([listener])
        # The streams that were cut just now are logged as that, with their next piece.
        deadline = time.monotonic() + LAST_PIECE_SECONDS
        while server.served.engines and server.is_busy and time.monotonic() < deadline:
            time.sleep(0.01)
        server.close()
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)


def _allow_many_connections() -> None:
    """Each stream takes two, and a process often starts with a limit of 1,024."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _token() -> str | None:
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None
