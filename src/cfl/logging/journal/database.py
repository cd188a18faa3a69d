"""What a journal needs of a database, beyond the SQL that they all share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection, Engine, Table
from sqlalchemy.exc import SQLAlchemyError

from cfl.errors import Outage, first_line

# How long a statement waits for another's lock.
WAIT_SECONDS = 10


class Database(ABC):
    pool: Engine
    label: str
    """For messages."""
    prefix = ""
    """Starts the names of this journal's tables."""

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.failures_as_outages(), self.pool.begin() as connection:
            yield connection

    @contextmanager
    def failures_as_outages(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            cause = first_line(getattr(error, "orig", None) or error).rstrip(".")
            raise Outage(f"The journal {self.label} cannot be used: {cause}.") from None

    @abstractmethod
    def journal_name(self) -> str | None:
        """What the log's manifest knows this journal by. None until it has been set up."""

    @abstractmethod
    def set_up(self, entries: Table, is_new: bool) -> None:
        """Called once the journal's tables exist."""

    @abstractmethod
    def writer_lock(self, wait_seconds: float) -> AbstractContextManager[None]:
        """Elects the one process that writes the log's files."""

    @abstractmethod
    def empty(self, connection: Connection, table: Table) -> None:
        """Delete all rows, so that the table's pages have no trace of them."""

    def erase_history(self) -> None:  # noqa: B027
        """Drop whatever else contains rows that were deleted."""

    def announce_server(self) -> None:  # noqa: B027
        """Count this process among the running servers. It is called again and again."""

    def has_servers(self) -> bool:
        """Whether any process has announced itself, and still runs."""
        return False

    def close(self) -> None:
        self.pool.dispose()
