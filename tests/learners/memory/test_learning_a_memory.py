import random
from pathlib import Path

import pandas as pd
import pytest
from support.chat_server import ChatServer
from support.served import files_with
from support.shop import FIXED, NEW, import_rows, learn, shop_rows, translated
from support.toy import write_lines

import cfl

pytestmark = pytest.mark.usefixtures("run")


def test_corrections_alone_teach_a_model_that_is_proved_better(run):
    assert import_rows(shop_rows()).next_command == "cfl learn log --out model/"
    result = learn()
    replay = result.memory.replay
    assert (result.verdict, replay.unedited, replay.with_plain_memory) == ("better", 40, 40)
    assert replay.with_memory <= 8
    assert translated() == FIXED
    assert "is better" in run("report", "log", policy="model", out="report.html").stdout


def test_a_saved_memory_is_judged_on_a_later_log():
    import_rows(shop_rows())
    learn()
    verdicts = []
    for right in ("panier", "chariot"):
        import_rows(shop_rows(right=right, first=500), out=right)
        verdicts.append(cfl.evaluate(cfl.EvaluateSettings(logs=right, policy="model")).verdict)
    assert verdicts == ["better", "worse"]


def test_it_gains_nothing_over_itself():
    import_rows(shop_rows())
    learn()
    import_rows(shop_rows(first=500))
    assert learn(out="next", baseline="model").verdict == "cannot tell"


@pytest.mark.parametrize("seed", range(3))
def test_corrections_without_a_pattern_prove_nothing(seed):
    draw, rows = random.Random(seed), shop_rows(400)
    words = [f"mot{k}" for k in range(300)]
    rows["correction"] = [
        draw.choice([y, y, y.replace(draw.choice(y.split()[:4]), draw.choice(words))])
        for y in rows.y
    ]
    import_rows(rows)
    assert learn().verdict == "cannot tell"
    assert translated() == NEW[1]


def test_blank_cells_count_as_approval_where_editors_read_every_row():
    rows = shop_rows(300)
    # They correct a third of the chariots, and many other things.
    is_corrected = (rows.id % 15 == 0) | (rows.id % 5 == 1)
    rows["correction"] = rows.correction.str.replace("fichier", "document").where(is_corrected)
    import_rows(rows)
    learn()
    assert translated() == NEW[1]
    assert translated("The file", "Voir le fichier") == "Voir le document"


def test_an_export_of_the_wrong_outputs_alone_gets_no_verdict():
    import_rows(shop_rows(500).query("y != correction"))
    result = learn()
    assert (result.verdict, "seem to be missing" in result.reason) == ("cannot tell", True)
    assert translated() == FIXED


def test_languages_stay_apart():
    import_rows(
        shop_rows(language="fr"),
        shop_rows(right="caddie", first=500, language="fr-CA"),
        keep=["language"],
    )
    learn()
    found = [translated(field_values=[f"language={code}"]) for code in ("fr", "fr_CA", "de")]
    assert found == [FIXED, FIXED.replace("panier", "caddie"), NEW[1]]
    with pytest.warns(cfl.CflWarning, match="names no language"):
        assert translated() == NEW[1]


def test_clients_stay_apart_in_the_next_model_too():
    import_rows(shop_rows(shop="a"), keep=["shop"])
    learn(memory_by="shop")
    import_rows(shop_rows(right="chariot", first=500, shop="b"), keep=["shop"], out="later")
    learn("later", "next", policy="model")
    found = [translated(policy="next", field_values=[f"shop={name}"]) for name in "abc"]
    assert found == [FIXED, NEW[1], NEW[1]]


def test_its_glossary_can_be_edited_and_handed_back():
    import_rows(shop_rows())
    learn()
    glossary = pd.read_csv("model/glossary.csv")
    assert glossary.iloc[:, :5].to_numpy().tolist() == [["cart", "chariot", "panier", 40, 0]]
    glossary.assign(target="caddie").to_csv("terms.csv", index=False)
    assert translated(policy=None, glossary="terms.csv") == FIXED.replace("panier", "caddie")


def test_forget_takes_a_row_out_of_every_saved_memory(run):
    rows = shop_rows()
    rows.loc[195, "x"] = "Print cart number 195 for Zoé"
    import_rows(rows)
    learn()
    assert {file.suffix for file in files_with("Zoé", "model")} == {".parquet", ".csv"}
    run("forget", "log", "--dry-run", id=195)
    assert files_with("Zoé", "model")
    assert "1 now erased from its memory" in run("forget", "log", id=195).stdout
    assert files_with("Zoé", "model", "log") == []
    assert translated() == FIXED


def test_it_can_be_left_out_and_refuses_what_does_not_apply(run):
    import_rows(shop_rows())
    run("learn", "log", "--no-memory", out="a", fails="its policy is unknown")
    run("learn", "log", estimator="dc", out="b", fails="teaches a memory")
    run("learn", "log", examples=3, out="c", fails="for a chat model")


def test_it_stands_in_front_of_a_choice_among_engines():
    draw, parts = random.Random(0), []
    for row in shop_rows(400).to_dict("records"):
        shown = draw.choice(["good", "poor"])
        for system, y in (("poor", row["x"]), ("good", row["y"])):
            own = {"system": system, "y": y, "shown": int(system == shown), "propensity": 0.5}
            parts.append(row | own | ({} if system == shown else {"correction": None}))
    import_rows(pd.DataFrame(parts))
    result = learn()
    assert (result.family, result.memory.proposes) == ("gibbs", True)
    systems = {"poor": [NEW[0]], "good": [NEW[1]]}
    assert cfl.translate(
        cfl.TranslateSettings(policy="model", source=[NEW[0]], systems=systems)
    ) == [FIXED]


@pytest.mark.parametrize("heeds_examples", [True, False])
def test_examples_are_switched_on_where_later_corrections_favour_them(run, heeds_examples):
    def answer(request, choices):
        *earlier, last = (message["content"] for message in request["messages"])
        word = "bon" if earlier and heeds_examples else "mauvais"
        content = f"{word} texte {last.split()[-1]}"
        return [choice | {"message": {"content": content}} for choice in choices]

    rows = pd.DataFrame({"x": [f"text s{k}" for k in range(150)]})
    rows["y"], rows["correction"] = (
        rows.x.str.replace("text", f"{w} texte") for w in ("mauvais", "bon")
    )
    import_rows(rows)
    with ChatServer() as server:
        server.edit = answer
        options = {"model": "m", "template": "French: {source}", "candidates": 1}
        result = learn(policy=server.address, **options)
        run("translate", policy="model", source=write_lines(Path("new"), ["new s7"]))
        server.shutdown()
    assert result.memory.examples == 3 * heeds_examples
    asked = [message["content"] for message in server.requests[-1]["messages"]]
    assert asked[-3:] == ["French: text s7", "bon texte s7"] * heeds_examples + ["French: new s7"]
