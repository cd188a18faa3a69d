import importlib.util
import json
import os
import random
import re

import pytest
import torch
from click.testing import CliRunner
from support import postgres
from support.engines import Engines
from support.tiny_models import KINDS, save_tiny_gru, save_tiny_model
from support.toy import ToyCorpus, write_lines

import cfl
from cfl.cli.main import main
from cfl.rewards.forest import training

# These start first, so that both workers end at about the same time.
SLOW_FILES = (
    "scale",
    "experiment",
    "docs",
    "neural_learning",
    "learning_from_feedback",
    "architectures",
    "learn",
)
FIT_TREES = training.fit_trees


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOW_FILES)
    if not torch.cuda.is_available():
        for item in items:
            if "gpu" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["CFL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def small_forests():
    """On toy data, setting up the trees is half of all that learning takes."""
    training.fit_trees = lambda x, y, trees, *rest: FIT_TREES(x, y, min(trees, 10), *rest)


@pytest.fixture
def whole_forests(monkeypatch):
    monkeypatch.setattr(training, "fit_trees", FIT_TREES)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return ToyCorpus(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def logs(toy):
    """A log of the toy corpus in each mode. Tests that change one copy it first."""
    made = {mode: toy.folder / mode for mode in ("deterministic", "stochastic")}
    for mode, out in made.items():
        cfl.log(cfl.LogSettings(**toy.train, mode=mode, shard_rows=250, out=out))
    return made


@pytest.fixture(scope="session")
def reward_models(logs):
    made = {mode: log.with_suffix(".dm") for mode, log in logs.items()}
    for mode, out in made.items():
        cfl.fit_dm(cfl.FitDmSettings(logs=logs[mode], trees=10, out=out))
    return made


def unknown_options(command, message, typed):
    """A remedy may name only this command's options, or those of a command that it names too."""
    named = [name for name in main.commands if re.search(rf"(?i)cfl {name}|{name}(ed)? ", message)]
    options = [p for name in (command, *named) for p in main.commands[name].params]
    known = {"--help", *typed, *(flag for p in options for flag in p.opts + p.secondary_opts)}
    return set(re.findall(r"--[a-z][a-z-]*[a-z]|--[xy]\b", message)) - known


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command line in an empty folder; `fails` is text that its one error must hold."""
    monkeypatch.chdir(tmp_path)

    def invoke(*words, fails=None, **options):
        flags = [w for k, v in options.items() for w in ("--" + k.replace("_", "-"), v)]
        result = CliRunner().invoke(main, list(map(str, [*words, *flags])), catch_exceptions=False)
        if fails is None:
            assert result.exit_code == 0, result.output
        else:
            assert result.exit_code != 0
            assert fails in result.stderr
            assert result.stdout == ""
            assert unknown_options(words[0], result.stderr, [*map(str, words), *flags]) == set()
        return result

    return invoke


@pytest.fixture
def serve(run):
    """Start a server in this process, by default on the log `live`."""
    opened = []

    def start(**options):
        opened.append(cfl.Server(cfl.ServeSettings(**{"out": "live", "seed": 0} | options)))
        return opened[-1]

    yield start
    for server in opened:
        server.close()


@pytest.fixture
def engines(run):
    """Two engines on a mock chat server, in engines.toml."""
    mock = Engines()
    mock.write()
    yield mock
    mock.stop()


@pytest.fixture(scope="session")
def cluster():
    """A PostgreSQL server of this test run's own."""
    if postgres.programs() is None:
        if os.environ.get("CFL_TEST_POSTGRES"):
            pytest.fail("CFL_TEST_POSTGRES is set, and PostgreSQL is not installed")
        pytest.skip("needs PostgreSQL's initdb")
    with postgres.Cluster() as started:
        yield started


@pytest.fixture
def database(cluster, monkeypatch):
    """The address of that server, whose password is in the environment."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PGPASSWORD", postgres.PASSWORD)
    return cluster.address


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def journal(request):
    """Each kind, as `--journal` names it."""
    return request.getfixturevalue("database") if request.param == "postgres" else None


@pytest.fixture(scope="session")
def bucket():
    if not (importlib.util.find_spec("s3fs") and importlib.util.find_spec("moto")):
        pytest.skip("needs s3fs and moto")
    import fsspec
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    # With an endpoint and keys of our own, the client looks nowhere else for either.
    options = {
        "endpoint_url": endpoint,
        "key": "test",
        "secret": "test",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("FSSPEC_S3", json.dumps(options))
        patch.setitem(fsspec.config.conf, "s3", options)
        fsspec.filesystem("s3").mkdir("bucket")
        yield "s3://bucket"
    server.stop()


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    made = {kind: save_tiny_model(kind, tmp_path_factory.mktemp(kind)) for kind in KINDS}
    return made | {"gru": save_tiny_gru(tmp_path_factory.mktemp("gru"))}


@pytest.fixture(scope="session")
def letters(tmp_path_factory):
    """Sources for the tiny models, whose reference is always "a a"."""
    folder, draw = tmp_path_factory.mktemp("letters"), random.Random(0)
    sources = [" ".join(draw.choices("abc", k=draw.randint(2, 6))) for _ in range(200)]
    return {
        "source": write_lines(folder / "source", sources),
        "reference": write_lines(folder / "reference", ["a a"] * len(sources)),
    }
