"""The README's examples run, and the manual names what exists."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
from support.toy import write_lines

from cfl.cli.main import COMMANDS, main
from cfl.experiments.demo_data import software_strings
from cfl.experiments.design import read_design
from cfl.settings.fields import command_line_fields, flag_of

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / f"{name}.md" for name in ("README", "ARCHITECTURE", "CHANGELOG")]
PAGES += sorted((ROOT / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [
        shlex.split(line, comments=True)[1:]
        for line in lines
        if line.startswith("cfl ") and "&" not in line and ">" not in line
    ]


def follow(run, script):
    """Run a script's lines in this process, which saves each command its start."""
    printed = []
    for name, *words in map(shlex.split, script.replace("\\\n", " ").splitlines()):
        if name == "cd":
            os.chdir(*words)
        elif name == "cfl":
            printed.append(run(*words).stdout)
        else:
            printed.append(subprocess.check_output([name, *words], text=True))
    return "".join(printed)


def story(title):
    text = (ROOT / "docs/guide.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    return [re.findall(rf"```{kind}\n(.*?)```", text, re.DOTALL) for kind in ("sh", "text")]


def opening(text):
    """Its first words. Figures differ between processors, and ids between runs."""
    return re.sub(r"[\da-f]{8,}|\d[\d,.-]*", "", " ".join(text.split()[:8]))[:40]


@pytest.mark.parametrize("title", ["One engine", "Several engines"])
@pytest.mark.slow
def test_a_story_runs_as_printed(run, title):
    scripts, outputs = story(title)
    for script, shown in zip(scripts, outputs, strict=True):
        printed = follow(run, script).splitlines()
        assert opening(shown.splitlines()[0]) in map(opening, printed)


@pytest.mark.skipif(not shutil.which("curl"), reason="no curl")
@pytest.mark.slow
def test_the_daily_loop_runs_as_printed(run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    script = "".join(["trap 'kill $! 2>&- || true' EXIT\n", *story("The daily loop")[0]])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    words = ["bash", "-ec", script.replace("8000", port)]
    printed = subprocess.check_output(words, text=True, env=os.environ | {"PATH": path})
    first, second = map(float, re.findall(r"got ([\d.]+) stars", printed))
    assert (second > first + 0.3, "801 rows, 801 of them rated" in printed) == (True, True)


def test_the_readme_starts_with_the_guides_story():
    scripts, outputs = ("".join(part) for part in story("Several engines"))
    assert all(line in scripts for line in blocks(PAGES[0], "sh")[0].splitlines())
    assert blocks(PAGES[0], "text")[0] in outputs


@pytest.mark.slow
def test_the_readmes_other_examples_run(run, capsys):
    for name, pairs, size in zip(("train", "test"), software_strings(), (30, 5), strict=True):
        for side, suffix in enumerate(("en", "fr")):
            short = (pair[side] for pair in pairs if 4 <= len(pair[0].split()) <= 6)
            write_lines(Path(f"{name}.{suffix}"), islice(short, size))
    printed = follow(run, blocks(PAGES[0], "sh")[-1])
    exec("\n".join(blocks(PAGES[0], "python")), {})
    before, after = (
        float(value) for value in re.findall(r"(?m)^(?:log|model)/ +([\d.]+)", printed)
    )
    assert before > 5
    assert float(capsys.readouterr().out) == pytest.approx(after - before, abs=0.011)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_parse_and_links_resolve(page):
    for name, *words in commands(page):
        assert main.commands[name].make_context(name, words).args == []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [
            re.sub("[.,/']", "", heading.lower()).replace(" ", "-") for heading in headings
        ]


def test_the_manuals_experiment_is_valid(tmp_path):
    for name in ("train.en", "train.de", "dev.en", "dev.de", "test.en", "test.de"):
        write_lines(tmp_path / name, ["a"] * 10_000)
    file = write_lines(tmp_path / "a.toml", blocks(ROOT / "docs/experiments.md", "toml"))
    assert len(read_design(file, tmp_path).runs) == 7


def test_every_option_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    flags = {
        flag_of(item.name, item.metadata["option"])
        for _, settings in COMMANDS.values()
        for item in command_line_fields(settings)
        if not item.metadata["option"].positional
    }
    assert {f for f in flags if not re.search(rf"--(no-)?{f[2:]}(?![\w-])", manual)} == set()


def test_the_table_of_equations_names_real_functions():
    names = re.findall(r"\| `(\w+\.[\w.]+)` \|", (ROOT / "docs/methods.md").read_text())
    assert len(names) > 10
    assert all(callable(resolve_name(f"cfl.{name}")) for name in names)


def test_the_import_lines_for_other_tools_run(run):
    talk = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Salut"}]
    rating = {"completed_by": 7, "result": [{"value": {"rating": 5}}]}
    records = {
        "feedback.json": {
            **{"id": "a", "user_id": "u", "meta": {"message_index": 2}},
            **{
                "data": {"rating": 1, "model_id": "m"},
                "snapshot": {"chat": {"chat": {"messages": talk}}},
            },
        },
        "observations.jsonl": {
            **{"trace_id": "t", "type": "GENERATION", "provided_model_name": "m", "user_id": "u"},
            **{"input": json.dumps(talk[:1]), "output": json.dumps(talk[1])},
        },
        "scores.jsonl": {"trace_id": "t", "name": "helpfulness", "value": 1},
        "tasks.json": {
            "id": 1,
            "data": {"source": "Hi", "translation": "Salut"},
            "annotations": [rating],
        },
        "feedback.jsonl": {"prompt": talk[:1], "completion": talk[1:], "label": True},
        "pairs.jsonl": {"prompt": talk[:1], "chosen": talk[1:], "rejected": "Non"},
    }
    for words in commands(ROOT / "docs/importing.md"):
        record = records.pop(name := words[1])
        Path(name).write_text(json.dumps([record] if name.endswith(".json") else record))
        run(*words)
        if "--reward" in words:
            assert pd.read_parquet("log")[["x", "y", "reward"]].to_numpy().tolist() == [
                ["Hi", "Salut", 1]
            ]
            shutil.rmtree("log")
    assert records == {}
