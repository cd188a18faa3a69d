"""The report and the API's page in headless Chromium."""

import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from support.engines import client_for

import cfl

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium")]
LONG = "a-vendor/translation-model-large-instruct-2026-03-14-with-the-glossary-prompt-"
ENGINES = {f"{LONG}one": 0.85, f"{LONG}two": 0.5, "محرك الترجمة": 0.6, "翻译引擎": 0.3}
TEXTS = [("PDF احفظ الملف الآن", "PDF احفظ المستند الآن"), ("请保存所有文件", "请保存所有文档")]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder, draw, rows = tmp_path_factory.mktemp("reports"), random.Random(0), []
    for k in range(1200):
        engine, (output, fixed) = draw.choice(list(ENGINES)), TEXTS[k % 2]
        rows.append(
            {"x": f"Save the file {k}", "y": f"{output} {k}", "engine": engine, "p": 0.25}
            | {"reward": int(draw.random() < ENGINES[engine]), "fixed": f"{fixed} {k}" * (k < 900)}
            | {"day": f"2026-03-{1 + k // 100:02}", "product": f"{LONG}{k % 3}"}
            | {"cost": ENGINES[engine] ** 3 / 100}
        )
    roles = {"x": "x", "y": "y", "reward": "reward", "system": "engine", "propensity": "p"}
    roles |= {"correction": "fixed", "keep": ["day", "product", "cost"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        cfl.import_log(cfl.ImportSettings(files=pd.DataFrame(rows), **roles, out="log"))
        cfl.learn(cfl.LearnSettings(logs="log", out="model"))
        cfl.report(cfl.ReportSettings(logs="log", out="log.html"))
        cfl.report(cfl.ReportSettings(logs="log", policy="model", out="model.html"))
    return folder


def lies_within(locator, width, height=1e9):
    box = locator.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= width and box["y"] + box["height"] <= height


@pytest.mark.parametrize("name", ["log", "model"])
@pytest.mark.parametrize(("width", "height"), [(390, 844), (1200, 800)])
def test_the_report_reads_on_a_phone_and_on_a_desk(browser, reports, name, width, height):
    page = browser.new_page(viewport={"width": width, "height": height})
    page.goto(Path(reports, f"{name}.html").as_uri())
    assert page.locator(".advice dt").all_inner_texts() == ["Ship", "Gain", "Cost", "How sure"]
    assert lies_within(page.locator(".advice"), width, height)
    for folded in page.locator("details:not([open]) > summary").element_handles():
        folded.click()
    assert page.evaluate("document.documentElement.scrollWidth") == width

    verdicts = page.locator("td[data-label=verdict]")
    assert verdicts.all_inner_texts() == ["worse"] * 3
    assert all(lies_within(cell, width) for cell in verdicts.all())
    assert page.locator(".intervals bdi").all_inner_texts()[0] == f"{LONG}one"
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") >= 3
    options = page.locator("pre .word", has_text="--")
    assert options.count()
    assert all(word.bounding_box()["height"] < 30 for word in options.all())
    arabic = page.locator("dd", has_text="المستند").first
    expect(arabic).to_have_css("direction", "rtl")
    assert arabic.locator("ins").all_inner_texts() == ["المستند"]
    assert page.locator("dd", has_text="文档").first.locator("ins").all_inner_texts() == ["档"]


@pytest.mark.parametrize("policy", [None, "engines.toml"])
def test_the_apis_page_needs_no_network_and_its_examples_succeed(browser, engines, serve, policy):
    with client_for(serve(policy=policy)) as client:
        home, elsewhere = str(client.base_url).removesuffix("v1/"), []
        page = browser.new_page()
        page.route(
            lambda url: not url.startswith(home),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        page.goto(f"{home}docs")
        for path in ["/respond", "/feedback", "/policy", *["/v1/chat/completions"] * bool(policy)]:
            block = page.locator(".opblock", has=page.locator(f'[data-path="{path}"]'))
            block.locator(".opblock-summary-control").click()
            block.get_by_role("button", name="Try it out").click()
            with page.expect_response(f"{home}{path[1:]}") as answer:
                block.get_by_role("button", name="Execute").click()
            assert (path, answer.value.status) == (path, 200)
        page.close()
    assert elsewhere == []
