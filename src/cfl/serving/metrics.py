"""A server's counts and timings, for Prometheus."""

import math
import time

import prometheus_client as prometheus
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cfl.errors import Outage
from cfl.serving.server import Server

CONTENT_TYPE = prometheus.CONTENT_TYPE_LATEST


class Metrics:
    def __init__(self, server: Server) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "cfl_requests", "HTTP requests.", ["route", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "cfl_request_seconds", "Time to answer.", ["route"], registry=registry
        )
        self.responses = prometheus.Counter(
            "cfl_responses", "Outputs shown.", ["model_version"], registry=registry
        )
        prometheus.Gauge(
            "cfl_queued_requests", "Requests that wait for the model.", registry=registry
        ).set_function(lambda: server.queued)
        prometheus.Gauge(
            "cfl_journal_entries",
            "Rows and feedback that the log's files lack so far.",
            registry=registry,
        ).set_function(lambda: _count_waiting(server))

        self._server = server
        self._shares = prometheus.Gauge(
            "cfl_engine_share", "Of new requests with no kept field.", ["engine"], registry=registry
        )

    def text(self) -> bytes:
        self._shares.clear()
        for engine, share in self._server.shares().items():
            self._shares.labels(engine).set(share)
        return prometheus.generate_latest(self._registry)


def _count_waiting(server: Server) -> float:
    """The other figures are needed most while the journal is down."""
    try:
        return server.log.journal.count_waiting() if server.log else 0
    except Outage:
        return math.nan


class Timing:
    """Middleware that counts and times each request by its route."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: set[str]) -> None:
        self.app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_note)
        finally:
            # A label for every path that is tried would grow without end.
            route = scope["path"] if scope.get("path") in self._routes else "other"
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - start)
