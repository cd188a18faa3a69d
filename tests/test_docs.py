"""A program that follows the user docs keeps working: their examples run, and their names exist."""

import ast
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from dataclasses import fields, is_dataclass
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args, get_type_hints

import pandas as pd
import pytest
from support.documents import po, unit, write, xliff_1
from support.toy import write_lines

import cfl
from cfl.cli.main import COMMANDS, main
from cfl.cli.reference import options_page
from cfl.experiments.demo_data import software_strings
from cfl.experiments.design_file import read_design

ROOT = Path(__file__).parent.parent
README, MANUAL = ROOT / "README.md", ROOT / "docs/commands.md"
USER_PAGES = [README, *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("experiments/*.md"))]
PAGES = [
    *USER_PAGES,
    ROOT / "ARCHITECTURE.md",
    ROOT / "CHANGELOG.md",
    ROOT / "benchmarks/README.md",
]
FIGURE = re.compile(r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?")
# Another processor rounds differently. So a figure may be off by this share of itself, or by one
# in its last decimal place. All else must be the same, but for white space, ids and rules.
TOLERANCE = 0.01
# Of other tools, and of the data sets.
OTHERS_NAMES = {"--lora-modules", "from_pretrained", "model_scores", "z_mean"}
# The source puts these together.
OTHERS_NAMES |= {"cfl_glossary", "cfl_memory"}


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def quoted(text):
    """What stands between single backticks."""
    return re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", text))


def section(page, title):
    return page.read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]


def commands(text):
    """The words after `cfl` in each line of the scripts, and of the advice in the outputs."""
    lines = "".join(blocks(text, "(?:sh|text)")).replace("\\\n", " ")
    pattern = r"(?m)^(?:  |torchrun .* -m )?cfl ([a-z-]+ .*?)(?: [&>|].*)?$"
    return [shlex.split(line, comments=True) for line in re.findall(pattern, lines)]


def flags(command):
    return {flag for p in main.commands[command].params for flag in p.opts + p.secondary_opts}


def figures_agree(documented, printed):
    expected, actual = float(documented.replace(",", "")), float(printed.replace(",", ""))
    decimals = len(documented.partition(".")[2])
    last_place = 1.001 * 10**-decimals if decimals else 0
    return abs(actual - expected) <= max(TOLERANCE * abs(expected), last_place)


def words_agree(documented, printed):
    if FIGURE.sub("#", documented) != FIGURE.sub("#", printed):
        return False
    return all(map(figures_agree, FIGURE.findall(documented), FIGURE.findall(printed)))


def comparable_words(text):
    """Without the ids, which differ between runs, and the rules, whose width follows the cells."""
    text = re.sub(r"(\d{4}-\d\d-\d\d-)?\b[\da-f]{8}(?:[\da-f]{24})?(?=\")", "ID", text)
    return re.sub("---+", "---", text).split()


def differences(documented, printed):
    """Where two outputs disagree, as pairs of texts. The documented one may end with `...`."""
    expected, actual = comparable_words(documented), comparable_words(printed)
    if expected[-1] == "...":
        expected, actual = expected[:-1], actual[: len(expected) - 1]
    if len(expected) == len(actual):
        return [pair for pair in zip(expected, actual, strict=True) if not words_agree(*pair)]
    edits = SequenceMatcher(None, expected, actual, autojunk=False).get_opcodes()
    return [
        (" ".join(expected[start:end]), " ".join(actual[actual_start:actual_end]))
        for tag, start, end, actual_start, actual_end in edits
        if tag != "equal"
    ]


def assert_as_documented(documented_outputs, printed_outputs):
    """Fail with every output that differs, whole, so that the true one can go into the docs."""
    faults = []
    for documented, printed in zip(documented_outputs, printed_outputs, strict=True):
        if pairs := differences(documented, printed):
            changes = "".join(f"{old!r} is now {new!r}\n" for old, new in pairs)
            faults.append(f"{changes}\n>>> documented\n{documented}\n>>> printed\n{printed}")
    if faults:
        pytest.fail(f"{'=' * 100}\n".join(faults), pytrace=False)


@pytest.mark.parametrize(
    ("printed", "wrong"),
    [
        ("Verdict:\n better.  It gains +0.26 (1,571 rows).", []),
        ("Verdict: worse. It gains +0.25 (1,568 rows).", ["better."]),
        ("Verdict: cannot tell. It gains +0.25 (1,568 rows).", ["better."]),
        ("Verdict: better. It gains +0.27 (1,600 rows).", ["+0.25", "(1,568"]),
        ("Verdict: better. It gains -0.25 (1,568 rows).", ["+0.25"]),
        ("Verdict: better. It gains +0.25 (1,568 rows). More.", [""]),
    ],
)
def test_outputs_may_differ_only_by_rounding(printed, wrong):
    documented = "Verdict: better. It gains +0.25 (1,568 rows)."
    assert [old for old, _ in differences(documented, printed)] == wrong


def follow(run, script):
    """Run a script's lines in this process, which saves each command its start."""
    printed = []
    for name, *words in map(shlex.split, script.replace("\\\n", " ").splitlines()):
        if name == "cd":
            os.chdir(*words)
        elif name != "cfl":
            printed.append(subprocess.check_output([name, *words], encoding="utf-8-sig"))
        elif words[0] == "samples":
            run(*words)  # The guide leaves out its list of files.
        else:
            printed.append(run(*words).stdout)
    return "".join(printed)


def story(title):
    text = section(ROOT / "docs/guide.md", title)
    return blocks(text, "sh"), blocks(text, "text")


@pytest.mark.parametrize("title", ["Corrections for any engine", "One engine", "Several engines"])
@pytest.mark.slow
def test_a_story_runs_as_printed(run, whole_forests, title):
    scripts, outputs = story(title)
    assert_as_documented(outputs, [follow(run, script) for script in scripts])


def run_in_shell(scripts):
    """Give what each script of a story prints, with free ports in the place of its own."""
    scripts[0] = re.sub("(cfl samples .*)", r"\1 > /dev/null", scripts[0])
    script = "trap 'kill $(jobs -p) 2>&- || true' EXIT\n" + "echo NEXT BLOCK\n".join(scripts)
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ours, engines = (str(free.getsockname()[1]) for free in (one, two))
    move_engines = f"sed -i s/8080/{engines}/ engines.toml\npython3 engines.py {engines}"
    script = script.replace("8000", ours).replace("python3 engines.py 8080", move_engines)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    words, variables = ["bash", "-ec", script], os.environ | {"PATH": path}
    return subprocess.check_output(words, text=True, env=variables).split("NEXT BLOCK\n")


@pytest.mark.skipif(not shutil.which("curl"), reason="no curl")
@pytest.mark.slow
def test_the_gateways_story_ends_as_printed(run):
    """When each rating starts to count depends on the machine, and so do the figures."""
    scripts, outputs = story("A gateway")
    printed = run_in_shell(scripts)
    documented, verdict = outputs.pop(2), " ".join(printed.pop(2).split())
    assert_as_documented(outputs, printed)
    for text in (" ".join(documented.split()), verdict):
        assert re.search(r"(careful|large) gains \d\.\d+ over the incumbent, small", text)
        assert re.search(
            "careful is the cheapest|careful costs .* Each cheaper engine is worse", text
        )


@pytest.mark.skipif(not shutil.which("curl"), reason="no curl")
@pytest.mark.slow
def test_the_daily_loop_runs_as_printed(run):
    scripts, outputs = story("The daily loop")
    printed = run_in_shell(scripts)
    # The manual's example of `inspect` is of this log.
    os.chdir("daily-loop")
    inspecting = section(MANUAL, "inspect")
    assert_as_documented(
        outputs + blocks(inspecting, "text"),
        [*printed, follow(run, *blocks(inspecting, "sh"))],
    )


@pytest.mark.parametrize("title", ["Corrections for any engine", "A gateway"])
def test_the_readmes_commands_are_the_guides(title):
    lines = "".join(story(title)[0]).splitlines()
    scripts = [script.splitlines() for script in blocks(README.read_text(), "sh")]
    (script,) = (script for script in scripts if script[0] == lines[0])
    assert set(script) <= set(lines)


@pytest.mark.slow
def test_the_readmes_other_examples_run(run, capsys):
    for name, pairs, size in zip(("train", "test"), software_strings(), (60, 5), strict=True):
        for side, suffix in enumerate(("en", "fr")):
            short = (pair[side] for pair in pairs if 4 <= len(pair[0].split()) <= 6)
            write_lines(Path(f"{name}.{suffix}"), islice(short, size))
    (script,) = (script for script in blocks(README.read_text(), "sh") if "fit-dm" in script)
    printed = follow(run, script)
    exec("\n".join(blocks(README.read_text(), "python")), {})
    before, after = (
        float(value) for value in re.findall(r"(?m)^(?:log|model)/ +([\d.]+)", printed)
    )
    assert before > 5
    assert float(capsys.readouterr().out) == pytest.approx(after - before, abs=0.011)


@pytest.fixture
def python_example(run, tiny_models):
    """Run a page's Python where `model` and `next-model` exist, and return its variables."""
    shutil.copytree(tiny_models["gru"], "model")
    shutil.copytree(tiny_models["gru"], "next-model")

    def execute(page, **variables):
        variables["cfl"] = cfl
        exec("\n".join(blocks((ROOT / page).read_text(), "python")), variables)
        return variables

    return execute


def test_the_manuals_python_runs(python_example):
    sources = [
        f"{first} {second} {third}" for first in "abc" for second in "abc" for third in "abc"
    ]
    ratings = pd.DataFrame({"source": sources, "output": "a a"})
    ratings["thumb"], ratings["language"] = ["up", "up", "down"] * 9, ["de"] * 13 + ["fr"] * 14
    python_example("docs/commands.md", ratings=ratings)
    assert pd.read_parquet("log")["reward"].tolist() == [1, 1, 0] * 9


def test_the_servers_python_runs(python_example):
    response = python_example("docs/serving.md")["response"]
    rows = pd.read_parquet("live")[["id", "y", "reward", "language"]]
    assert rows.to_numpy().tolist() == [[response.id, response.y, 0.0, "fr"]]


def test_no_other_page_has_python_that_nothing_runs():
    pages = {page.name for page in USER_PAGES if blocks(page.read_text(), "python")}
    assert pages == {"README.md", "commands.md", "serving.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_command_lines_give_valid_settings(page):
    lines = commands(page.read_text())
    assert len(lines) >= len(re.findall(r"(?<!=)cfl ", "".join(blocks(page.read_text(), "sh"))))
    for mention in quoted(page.read_text()):
        if re.match("cfl [a-z]", mention):
            _, name, *words = shlex.split(mention)
            # A sentence may name a command with only the options that it is about.
            assert {word for word in words if word.startswith("--")} <= flags(name) | {"--help"}
            if "--out" in words and "..." not in words:
                lines.append([name, *words])
    for name, *words in lines:
        values = main.commands[name].make_context(name, words).params
        del values["as_json"]
        values.pop("exit_code", None)
        _, settings_class = COMMANDS[name]
        settings_class(**values)


def field_names(annotation):
    """The fields of a dataclass, and of the dataclasses within it."""
    if not is_dataclass(annotation):
        return {name for argument in get_args(annotation) for name in field_names(argument)}
    hints = get_type_hints(annotation)
    names = {field.name for field in fields(annotation)}
    return names.union(*(field_names(hints[name]) for name in names))


def result_fields(command):
    function_name, _ = COMMANDS[command]
    return field_names(get_type_hints(getattr(cfl, function_name))["return"])


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_section_names_its_own_options_and_result_fields(command):
    text = section(MANUAL, command)
    tables = re.findall(r"(?m)^\| (option|field|setting) \|.*\n((?:\|.*\n)+)", text)
    first_cells = [row.split("|")[1] for _, rows in tables for row in rows.splitlines()]
    names = {name.split()[0] for name in quoted(" ".join(first_cells))}
    names |= {name for name in quoted(text) if re.fullmatch(r"(?!cfl_)[a-z]+(_[a-z]+)+", name)}
    assert names - flags(command) - result_fields(command) == set()


def test_the_python_section_names_what_cfl_exports():
    known = {*cfl.__all__, *COMMANDS, "cfl", "to_frame"}
    for name in cfl.__all__:
        exported = getattr(cfl, name)
        if isinstance(exported, type):
            known |= {*dir(exported), *field_names(exported)}
    known |= set(dir(get_type_hints(cfl.load_policy)["return"]))
    names = re.findall(r"(?m)^(?:cfl\.)?(\w+)", "\n".join(quoted(section(MANUAL, "Python"))))
    assert set(names) - known == set()


@pytest.fixture(scope="module")
def names_in_source():
    """Its public fields and functions, and its strings, which name stored keys and columns."""
    names = set()
    for file in (ROOT / "src/cfl").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.add(node.value)
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                names.add(node.target.id)
            elif isinstance(node, ast.keyword):
                names.add(node.arg)
            elif isinstance(node, ast.FunctionDef):
                names.add(node.name)
    return names


@pytest.mark.parametrize("page", USER_PAGES, ids=lambda page: page.name)
def test_the_names_on_a_page_exist(page, names_in_source):
    text = page.read_text()
    mentions = quoted(text)
    for name in re.findall(r"\bcfl\.(\w+)", " ".join(mentions + blocks(text, "python"))):
        assert name in cfl.__all__
    with_underscores = {name for name in mentions if re.fullmatch(r"[a-z]+(_[a-z]+)+", name)}
    assert with_underscores - names_in_source - OTHERS_NAMES == set()
    options = {re.split("[ /]", mention)[0] for mention in mentions if re.match(r"--\w", mention)}
    assert options.difference(OTHERS_NAMES, *map(flags, COMMANDS)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [
            re.sub("[.,/']", "", heading.lower()).replace(" ", "-") for heading in headings
        ]


def test_the_manuals_experiment_is_valid(tmp_path):
    for name in ("train.en", "train.de", "dev.en", "dev.de", "test.en", "test.de"):
        write_lines(tmp_path / name, ["a"] * 10_000)
    file = write_lines(
        tmp_path / "a.toml", blocks((ROOT / "experiments/README.md").read_text(), "toml")
    )
    assert len(read_design(file, tmp_path).runs) == 7


def test_the_page_of_options_is_that_of_the_settings():
    page = (ROOT / "docs/options.md").read_text()
    assert page == options_page(), "run make docs"
    options = {flag for command in COMMANDS for flag in flags(command) if flag.startswith("--")}
    assert options - set(re.findall(r"--[\w-]+", page)) == set()


def test_the_table_of_equations_names_real_functions():
    names = re.findall(
        r"\| `(\w+\.[\w.]+)` \|", section(ROOT / "ARCHITECTURE.md", "From equation to function")
    )
    assert len(names) > 10
    assert all(callable(resolve_name(f"cfl.{name}")) for name in names)


RELEASED_RECIPES = """```sh
cfl import feedback.json --id id --where meta.message_index=2 \\
        --x 'snapshot.chat.chat.messages[0]' --y 'snapshot.chat.chat.messages[1]' \\
        --reward data.rating --reward-range -1 1 --rater user_id --system data.model_id --out log/
cfl import observations.jsonl --id trace_id --where type=GENERATION --x input --y output \\
        --system provided_model_name --keep user_id --out log/
cfl import scores.jsonl --id trace_id --where name=helpfulness --reward value --out log/
cfl import feedback.jsonl --x prompt --y completion --reward label --out log/
cfl import tasks.json --id id --x data.source --y data.translation \\
        --reward 'annotations[0].result[0].value.rating' --reward-range 1 5 \\
        --rater 'annotations[0].completed_by' --out log/
```"""


def test_the_import_lines_for_other_tools_run(run):
    talk = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Salut"}]
    history = {"messages": {"q": talk[0], "a": talk[1] | {"parentId": "q"}}}
    rating = {"completed_by": 7, "result": [{"value": {"rating": 5}}]}
    records = {
        "feedback.json": {
            **{"id": "a", "user_id": "u", "meta": {"message_index": 2, "message_id": "a"}},
            "data": {"rating": 1, "model_id": "m"},
            "snapshot": {"chat": {"chat": {"messages": talk, "history": history}}},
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
        "chats.jsonl": {"messages": talk, "label": True},
        "feedback.jsonl": {"prompt": talk[:1], "completion": talk[1:], "label": True},
        "pairs.jsonl": {"prompt": talk[:1], "chosen": talk[1:], "rejected": "Non"},
        "esa.jsonl": {"src": "Hi", "tgt": "Salut", "esa_score": 100, "esa_spans": []},
    }
    for name, record in records.items():
        Path(name).write_text(json.dumps([record] if name.endswith(".json") else record))
    write_lines(Path("mqm.tsv"), ["source\ttarget\tseverity", "Hi\tSalut\tNo-error"])
    page = (ROOT / "docs/importing.md").read_text()
    for words in commands(page[page.index("## Chat messages") :] + RELEASED_RECIPES):
        run(*words)
        if words[1] == "observations.jsonl" and "--x" in words:
            continue
        log = pd.read_parquet("log")
        if "--chosen" in words:
            assert log["cfl_preferences"][0][0]["chosen"] == "Salut"
        else:
            assert log[["x", "y", "reward"]].to_numpy().tolist() == [["Hi", "Salut", 1]]
        shutil.rmtree("log")


def test_the_examples_of_translators_files_run(run):
    proposal = '<alt-trans origin="MT"><target>Minet</target></alt-trans>'
    units = unit("Cat", f"<target>Chat</target>{proposal}") + unit("Dog", "<target>Chien</target>")
    write("job.xlf", xliff_1(units + unit("Bird", '<target state="new">Oiseau</target>')))
    page = (ROOT / "docs/documents.md").read_text()
    importing, filling, choosing = commands(page)
    imported = run(*importing)

    body = 'msgid "Cat"\nmsgstr "{}"\n\nmsgid "Dog"\nmsgstr "{}"\n'
    for name, targets in {"shop": ("", ""), "alpha": ("a", "b"), "beta": ("c", "d")}.items():
        write(f"{name}.po", po(body.format(*targets)))
    lines = write("a.txt", "a\nb\n")
    engines = ["--system", "alpha=a.txt", "--system", "beta=a.txt"]
    run("log", *engines, source=lines, reference=lines, out="model")
    run(*choosing)
    filled = run(*filling, "--system", "alpha=alpha.po")
    assert_as_documented(blocks(page, "text"), [imported.stderr + imported.stdout, filled.stdout])
