"""`cfl serve`."""

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.logging.current import open_log
from cfl.reports.advice import command_after_logging
from cfl.reports.commands.serve import ServeResult
from cfl.serving.server import Server
from cfl.settings.shipping import ServeSettings


@checks_arguments
def serve(settings: ServeSettings) -> ServeResult:
    """Answer requests over HTTP and log them, until the process is told to stop."""
    if settings.out is None:
        raise CflError("Name the log with --out DIR.")
    try:
        from cfl.serving import listening
    except ModuleNotFoundError as error:
        raise CflError(f"cfl serve needs {error.name}. Install cfl with its serve extra.") from None
    with listening.bind(settings.host, settings.port) as listener, Server(settings) as server:
        listening.run(server, listener, [settings.policy, settings.baseline])
    log = open_log(settings.out)
    return ServeResult(str(log), log.rows, log.rated, command_after_logging(log), server.is_busy)
