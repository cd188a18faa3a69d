"""The commands around the memory, documents and engines, on a small and a large input each."""

from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import polib
from common import parser, scratch, show
from measuring import run_all

from cfl.storage.text_files import as_lines

XLIFF = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file original="a" source-language="en" target-language="fr" datatype="plaintext">
<body>{}</body></file></xliff>"""
Commands = dict[str, list[str]]


def sentences(data: Path, rows: int) -> pd.DataFrame:
    """Tatoeba's, with an engine that always gets one word wrong."""
    x, edited = (
        (data / f"tatoeba/train.{side}").read_text(encoding="utf-8").splitlines()[:rows]
        for side in ("en", "fr")
    )
    frame = pd.DataFrame({"x": x, "edited": edited, "user": np.arange(rows) % 50})
    return frame.assign(y=frame["edited"].str.replace(" pas ", " point "))


def corrections(data: Path, rows: int, home: Path) -> Commands:
    frame = sentences(data, rows)
    frame.to_csv(home / "edits.csv", index=False)
    for column in ("x", "y"):
        (home / column).write_bytes(as_lines(frame[column][: rows // 10]))
    log, model = f"{home}/log", f"{home}/model"
    columns = ["--x=x", "--y=y", "--correction=edited", "--keep=user"]
    texts = [f"--source={home}/x", f"--system=engine={home}/y"]
    return {
        "import corrections": ["import", f"{home}/edits.csv", *columns, f"--out={log}"],
        "learn a memory": ["learn", log, f"--out={model}"],
        "translate a tenth with it": ["translate", f"--policy={model}", *texts],
        "report": ["report", log, f"--out={home}/report.html"],
        "forget a user": ["forget", log, "--where=user=7"],
    }


def documents(data: Path, rows: int, home: Path) -> Commands:
    frame = sentences(data, rows).drop_duplicates("x")
    (home / "y").write_bytes(as_lines(frame["edited"]))
    for name, targets in (("full", frame["edited"]), ("empty", [""] * len(frame))):
        pairs, catalogue = list(zip(frame["x"], targets, strict=True)), polib.POFile()
        catalogue.metadata = {"Language": "fr", "Content-Type": "text/plain; charset=UTF-8"}
        catalogue.extend(polib.POEntry(msgid=x, msgstr=y) for x, y in pairs)
        catalogue.save(home / f"{name}.po")
        units = (
            f'<trans-unit id="{k}"><source>{escape(x)}</source><target>{escape(y)}</target>'
            "</trans-unit>"
            for k, (x, y) in enumerate(pairs)
        )
        (home / f"{name}.xlf").write_text(XLIFF.format("\n".join(units)), encoding="utf-8")
    outputs = f"--system=engine={home}/y"
    # Its policy passes the engine's outputs on.
    commands = {"": ["log", f"--source={home}/y", outputs, f"--out={home}/plain"]}
    for kind in ("po", "xlf"):
        files = [f"--source={home}/empty.{kind}", f"--out={home}/filled.{kind}"]
        commands[f"import .{kind}"] = ["import", f"{home}/full.{kind}", f"--out={home}/{kind}"]
        commands[f"fill .{kind}"] = ["translate", f"--policy={home}/plain", outputs, *files]
    return commands


def engines(data: Path, rows: int, home: Path) -> Commands:
    """There is an engine for each 100 rows."""
    frame, random, count = sentences(data, rows), np.random.default_rng(0), rows // 100
    shown = random.integers(count, size=rows)
    liked = random.random(rows) < 0.4 + 0.3 * shown / count
    frame = frame.assign(engine=[f"e{k}" for k in shown], r=1 * liked, p=1 / count)
    frame.to_csv(home / "ratings.csv", index=False)
    log = f"{home}/log"
    columns = ["--x=x", "--y=y", "--system=engine", "--reward=r", "--propensity=p"]
    return {
        "": ["import", f"{home}/ratings.csv", *columns, f"--out={log}"],
        "evaluate --systems": ["evaluate", log, "--systems"],
        "report on engines": ["report", log, f"--out={home}/report.html"],
        "learn a router": ["learn", log, f"--out={home}/model"],
    }


SIZES = {corrections: (1000, 100_000), documents: (200, 50_000), engines: (400, 20_000)}

if __name__ == "__main__":
    parts = {part.__name__: part for part in SIZES}
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    given = arguments.parse_args()
    for part in map(parts.get, given.only):
        cells: dict[str, list[str]] = {}
        for rows in SIZES[part]:
            with scratch() as home:
                for name, one in run_all(part(given.data, rows, home)).items():
                    figures = [f"{rows:,}", f"{one.seconds:.1f}", f"{one.megabytes:.0f}"]
                    cells.setdefault(name, [name]).extend(figures)
        show(list(cells.values()), ["command", *["rows", "s", "MB"] * 2])
