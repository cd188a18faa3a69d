"""A password or a signature in a URL is used, and neither stored nor printed."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
from support.files import STORED
from support.served import files_with, join

from cfl.errors import without_secrets
from cfl.logging.store import Log

ROLES = {"x": "x", "y": "y", "out": "log"}


@pytest.fixture
def host(run, tmp_path):
    pytest.importorskip("aiohttp")

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    rows = pd.DataFrame({"x": ["a", "b"], "y": "c"})
    rows.to_csv("rows.csv.gz")
    rows.to_parquet("rows.parquet")
    rows.to_csv("rows.csv")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("form", ["http://ann:SECRET@{}/{}", "http://{}/{}?a=b.c&sig=SECRET"])
def test_no_file_and_no_message_holds_the_secret(run, host, form):
    said = [
        run("import", form.format(host, "rows.csv"), "--json", **ROLES),
        run("import", form.format(host, "none.csv"), **ROLES, fails="none.csv: no such file"),
        run("import", form.format(host, "rows.csv"), **ROLES, id="key", fails="rows.csv"),
        run("log", source=form.format(host, "none"), nbest="rows.csv", out="other", fails="none"),
        run("inspect", form.format(host, "none"), fails=f"{host}/none"),
    ]
    assert (Log("log").rows, files_with("SECRET", ".")) == (2, [])
    assert [one.output for one in said if "SECRET" in one.output] == []


def test_a_model_is_named_without_its_password(run, host, toy):
    shutil.copytree(STORED / "v3/gibbs", "model")
    said = run("compare", policy=f"http://ann:SECRET@{host}/model", **toy.test, trials=1).output
    assert (f"http://{host}/model" in said, "SECRET" in said) == (True, False)


def test_a_signature_does_not_hide_a_files_suffix(run, host):
    run("import", f"http://{host}/rows.csv.gz?sig=a.b", **ROLES)
    assert pd.read_parquet("log")["x"].tolist() == ["a", "b"]


def test_a_secret_that_an_earlier_cfl_stored_goes_at_the_next_change(run):
    join(id=[1], x="a", y="b")
    manifest = json.loads((file := Path("live/_manifest.json")).read_text())
    manifest["history"][0]["files"] = ["https://ann:SECRET@files.example/r.csv"]
    file.write_text(json.dumps(manifest))
    join(id=[1], reward=[1])
    assert Log("live").manifest.history[0]["files"] == ["https://files.example/r.csv"]


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("ftp://ann:p@ss@host/a@b.csv, line 2", "ftp://host/a@b.csv, line 2"),
        ("url='https://host/a?sig=a%2B=&b=c'.", "url='https://host/a'."),
        ("zip://a.csv::https://host/a.zip?token=x: no.", "zip://a.csv::https://host/a.zip: no."),
        ("https://host/a?SIGNATURE is gone", "https://host/a is gone"),
        ("Is it http://host/v1? Ask ann@host.", "Is it http://host/v1? Ask ann@host."),
    ],
)
def test_the_sentence_around_a_url_stays(text, clean):
    assert without_secrets(text) == clean
