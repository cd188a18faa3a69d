"""Any order of what can happen to a served log, against a plain dictionary."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy as sql
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.served import (
    LISTED,
    earlier_values,
    files_with,
    join,
    kill,
    ratings_in_files,
    rows_of,
    timed_flush,
    wait_until,
)

import cfl
from cfl.logging import writing
from cfl.logging.current import open_log
from cfl.logging.feedback.merging import Contradiction
from cfl.serving import background
from cfl.serving.feedback import UnknownId

PICK, USERS = st.integers(0, 50), st.sampled_from(["ann", "bo", "cy"])
GIVEN = st.sampled_from(
    [("reward", 0.0), ("reward", 0.5), ("reward", 1.0), ("correction", "a"), ("correction", "b")]
)
COLUMNS = {"reward": "reward", "correction": "cfl_correction"}


def machine_for(journal, model, home):
    class ServedLog(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.log = Path(tempfile.mkdtemp(dir=home), "live")
            self.rows, self.forgotten, self.backup, self.requests = {}, {}, None, 0
            self.servers = [self.start() for _ in range(2 if journal else 1)]
            self.version = self.servers[0].versions[0]

        def start(self):
            return cfl.Server(cfl.ServeSettings(out=self.log, journal=journal))

        def teardown(self):
            for server in self.servers:
                server.close()

        def server(self, pick):
            return self.servers[pick % len(self.servers)]

        def some_id(self, pick):
            ids = [*self.rows, *self.forgotten]
            return ids[pick % len(ids)]

        def expect(self, id, role, value, by, replaces):
            """Whether the row changes, or None if the value is refused."""
            row, column = self.rows[id], COLUMNS[role]
            if row[column] == value:
                return False
            if row[column] is not None:
                if not replaces:
                    return None
                credit = row["cfl_rater" if role == "reward" else "cfl_editor"]
                row["earlier"].append((column, row[column], credit))
            row |= {column: value, "cfl_rater" if role == "reward" else "cfl_editor": by}
            return True

        def files_are_up_to_date(self):
            assert ratings_in_files(self.log) == {id: r["reward"] for id, r in self.rows.items()}

        @initialize()
        def first_rows(self):
            for user in ("ann", "bo"):
                self.respond(0, user, False)

        @rule(pick=PICK, user=USERS, has_more=st.booleans())
        def respond(self, pick, user, has_more):
            self.requests += 1
            source, size = f"secret {self.requests} of {user}", 3.0 if has_more else None
            response = self.server(pick).respond(source, LISTED, {"user": user, "size": size})
            assert response.model_version == self.version
            blank = dict.fromkeys(["reward", "cfl_correction", "cfl_rater", "cfl_editor"])
            self.rows[response.id] = blank | {
                "x": source,
                "y": response.y,
                "user": user,
                "size": size,
                "cfl_model_version": self.version,
                "earlier": [],
            }

        @rule(pick=PICK, given=GIVEN, by=USERS, replaces=st.booleans())
        def feedback(self, pick, given, by, replaces):
            id, (role, value) = self.some_id(pick), given
            try:
                found = self.server(pick).feedback(id, **{role: value}, rater=by, replace=replaces)
            except Contradiction:
                found = None
            except UnknownId:
                assert id in self.forgotten
                return
            assert found == self.expect(id, role, value, by, replaces)

        @rule(
            pick=PICK, given=GIVEN, by=USERS, repeats=st.sampled_from(["refuse", "first", "last"])
        )
        def import_feedback(self, pick, given, by, repeats):
            id, (role, value) = self.some_id(pick), given
            columns = {"id": [id], role: [value], "rater": [by]}
            changes = id in self.rows and self.expect(id, role, value, by, repeats == "last")
            if changes is None and repeats == "refuse":
                with pytest.raises(cfl.CflError, match="--repeats"):
                    join(self.log, repeats, **columns)
            else:
                assert join(self.log, repeats, **columns).forgotten == (id in self.forgotten)
            self.files_are_up_to_date()

        @precondition(lambda self: self.forgotten)
        @rule()
        def import_an_old_export(self):
            export = pd.DataFrame({"id": self.forgotten.keys(), "x": self.forgotten.values()})
            roles = {"id": "id", "x": "x", "y": "x"}
            assert not cfl.import_log(cfl.ImportSettings(files=export, **roles, out=self.log)).added

        @rule(pick=PICK)
        def flush(self, pick):
            self.server(pick).flush()
            self.files_are_up_to_date()

        @rule(pick=PICK)
        def flush_unasked(self, pick):
            timed_flush(self.server(pick))
            assert ratings_in_files(self.log).keys() == self.rows.keys()

        @rule(pick=PICK, user=USERS | st.none())
        def forget(self, pick, user):
            id = self.some_id(pick)
            which = {"where": [f"user={user}"]} if user else {"id": [id]}
            gone = [
                k for k, row in self.rows.items() if row["user"] == user or (not user and k == id)
            ]
            assert cfl.forget(cfl.ForgetSettings(log=self.log, **which)).forgotten == len(gone)
            for id in gone:
                self.forgotten[id] = self.rows.pop(id)["x"]
            self.files_are_up_to_date()
            self.nothing_forgotten_is_stored()

        def nothing_forgotten_is_stored(self):
            assert [files_with(text, self.log) for text in self.forgotten.values()] == [[]] * len(
                self.forgotten
            )

        @rule(pick=PICK, has_model=st.booleans())
        def swap(self, pick, has_model):
            self.server(pick).swap(model if has_model else None)
            self.version = self.server(pick).versions[0]
            wait_until(lambda: all(server.versions == [self.version] for server in self.servers))

        @rule(pick=PICK, is_killed=st.booleans())
        def restart(self, pick, is_killed):
            if is_killed:
                kill(self.server(pick))
            else:
                self.server(pick).close()
                self.files_are_up_to_date()
            self.servers[pick % len(self.servers)] = self.start()

        def journal_tables(self):
            database, tables = self.servers[0].log.journal.database, sql.MetaData()
            names = [database.prefix + name for name in ("entries", "recent", "state")]
            tables.reflect(database.pool, only=names)
            return database, tables.sorted_tables

        @rule()
        def back_up_the_journal(self):
            database, tables = self.journal_tables()
            with database.transaction() as connection:
                self.backup = [connection.execute(sql.select(t)).mappings().all() for t in tables]

        @rule()
        def restore_with_an_older_journal_or_none(self):
            self.servers[0].log.flush(merge_late=False)
            database, tables = self.journal_tables()
            with database.transaction() as connection:
                for table, rows in zip(tables, self.backup or [[]] * len(tables), strict=True):
                    connection.execute(table.delete())
                    if rows:
                        connection.execute(table.insert(), list(map(dict, rows)))
            for server in self.servers:
                kill(server)
            if journal is None and self.backup is None:
                shutil.rmtree(self.log / "_journal")
            self.servers = [self.start() for _ in self.servers]
            self.nothing_forgotten_is_stored()

        @invariant()
        def commands_see_all_that_was_acknowledged(self):
            found = rows_of(self.log)
            assert list(found) == list(self.rows)
            for id, row in self.rows.items():
                stored = found[id] | {"earlier": earlier_values(found[id])}
                assert {name: stored.get(name) for name in row} == row
            rated = sum(row["reward"] is not None for row in self.rows.values())
            assert open_log(self.log).rated == rated

    return ServedLog


def test_no_order_of_events_loses_or_doubles_anything(journal, logs, tmp_path, monkeypatch):
    monkeypatch.setattr(background, "WATCH_SECONDS", 0.02 if journal else 60)
    # Late feedback is to stay beside the shards, small as these are.
    monkeypatch.setattr(writing, "LATE_SHARE", 100)
    options = settings(
        max_examples=12,
        stateful_step_count=40,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine_for(journal, logs["stochastic"], tmp_path), settings=options)
