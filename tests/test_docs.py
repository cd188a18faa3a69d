"""The README's examples run, and the manual names what exists."""

import json
import re
import shlex
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
import sacrebleu
from toy import write_lines

from cfl.cli.main import COMMANDS, main
from cfl.experiments.demo_data import software_strings
from cfl.experiments.design import read_design
from cfl.settings.fields import command_line_fields, flag_of

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "ARCHITECTURE.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cfl ")]


def test_the_readmes_examples_run(run, capsys):
    pytest.importorskip("jupyterlab_language_pack_fr_FR")
    for name, pairs, size in zip(("train", "test"), software_strings(), (40, 10), strict=True):
        for side, suffix in enumerate(("en", "fr")):
            write_lines(Path(f"{name}.{suffix}"), [pair[side] for pair in pairs[:size]])
    printed = {words[0]: run(*words).stdout for words in commands(PAGES[0])}
    assert len(printed["translate"].splitlines()) == 10
    exec("\n".join(blocks(PAGES[0], "python")), {})
    gain = float(capsys.readouterr().out)
    assert json.loads(Path("cdc/policy.json").read_text())["result"]["estimator"] == "cdc"
    references = [Path("test.fr").read_text().splitlines()]
    outputs = (run("translate", policy=name, source="test.en").stdout for name in ("log", "cdc"))
    old, new = (sacrebleu.corpus_bleu(text.splitlines(), references).score for text in outputs)
    assert (gain, old > 5) == (pytest.approx(new - old), True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_parse_and_links_resolve(page):
    for name, *words in commands(page):
        assert main.commands[name].make_context(name, words).args == []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [
            re.sub("[.,]", "", heading.lower()).replace(" ", "-") for heading in headings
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
