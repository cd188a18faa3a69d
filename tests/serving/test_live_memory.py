import random

import pytest
from support.chat_server import ChatServer
from support.served import files_with, rows_of, wait_until
from support.shop import FIXED, NEW, import_rows, learn, shop_rows, translated

import cfl
from cfl.serving import background


def ask(server, source=NEW[0], output=NEW[1], **fields):
    return server.respond(source, [cfl.Candidate(output)], fields)


def correct(server, text=FIXED, **fields):
    answer = ask(server, **fields)
    server.feedback(answer.id, correction=text)
    server.flush()
    return answer.id


def test_a_correction_counts_after_a_flush_only_if_asked(serve):
    plain, server = serve(explore=0, out="plain"), serve(explore=0, memory=True)
    correct(plain)
    correct(server)
    answer = ask(server)
    assert (ask(plain).y, answer.y, answer.unedited) == (NEW[1], FIXED, NEW[1])
    features = rows_of()[answer.id]["candidates"][-1]["features"]
    assert [feature["name"] for feature in features] == ["cfl_edit_of", "cfl_memory"]


def test_the_timed_flush_is_enough(serve, monkeypatch):
    monkeypatch.setattr(background, "FLUSH_SECONDS", 0.05)
    server = serve(explore=0, memory=True)
    server.feedback(ask(server).id, correction=FIXED)
    wait_until(lambda: ask(server).y == FIXED)


def test_propensities_are_the_true_chances(serve):
    server = serve(explore=1, memory=True)
    correct(server)
    answers = [ask(server) for _ in range(400)]
    chances = {answer.y: answer.propensity for answer in answers}
    assert chances == pytest.approx({FIXED: 0.75, NEW[1]: 0.25})
    assert sum(answer.y == FIXED for answer in answers) == pytest.approx(300, abs=30)


def test_a_replaced_correction_and_junk_do_not_count(serve):
    server = serve(explore=0, memory=True)
    id, better = correct(server), FIXED.replace("panier", "caddie")
    server.feedback(id, correction=better, replace=True)
    server.flush()
    assert ask(server).y == better
    correct(server, "Win a phone at http://prizes.example")
    assert ask(server).y == better


def test_clients_stay_apart_after_a_restart_that_does_not_say_so(serve):
    first = serve(explore=0, memory=True, memory_by="shop")
    correct(first, shop="a")
    first.close()
    server = serve(memory=True)
    assert [ask(server, shop=name).y for name in ("a", "b", None)] == [FIXED, NEW[1], NEW[1]]


def test_forget_reaches_a_running_memory(serve, run):
    server = serve(explore=0, memory=True)
    run("forget", "live", id=correct(server))
    wait_until(lambda: not server.served.models[0].memory.stage.memory.index.entries)
    assert ask(server).y == NEW[1]


def test_forget_reaches_a_saved_memory_that_is_being_served(serve, run):
    server, secret = serve(explore=0), "Supprimer le panier de Zoé maintenant"
    id = correct(server, secret)
    learn("live")
    server.swap("model")
    assert server.served.models[0].policy.best([cfl.Input(NEW[0], [cfl.Candidate(NEW[1])])]) == [
        secret
    ]
    run("forget", "live", id=id)
    assert files_with("Zoé", "live", "model") == []
    wait_until(lambda: ask(server).y == NEW[1])


def test_it_adds_to_a_saved_memory(serve):
    import_rows(shop_rows())
    learn()
    server = serve(policy="model", explore=0, memory=True)
    correct(server, "Mes favoris", source="Wish list", output="Liste de souhaits")
    assert (ask(server).y, ask(server, "Wish list", "Liste de souhaits").y) == (
        FIXED,
        "Mes favoris",
    )


@pytest.mark.parametrize("engines", [1, 2])
def test_a_model_from_its_log_learns_the_unedited_outputs_and_claims_no_gain(serve, engines):
    server, draw = serve(memory=True, explore=0.5), random.Random(0)
    for row in shop_rows(300).itertuples():
        answer = server.respond(row.x, [cfl.Candidate(row.y, system=n) for n in "ab"[:engines]])
        server.feedback(
            answer.id,
            float(answer.y == row.correction and draw.random() < 0.9),
            correction=row.correction,
        )
        if row.id % 10 == 9:
            server.flush()
    server.close()
    result = learn("live")
    assert result.verdict == "cannot tell"
    assert result.memory.replay.today < result.memory.replay.unedited / 4
    assert cfl.load_policy("model").best(
        [cfl.Input(NEW[0], [cfl.Candidate(NEW[1], system="a")])]
    ) == [FIXED]
    import_rows(shop_rows(first=1000))
    learn(out="other")
    assert translated(policy="other") == FIXED
    assert cfl.evaluate(cfl.EvaluateSettings(logs="live", policy="other")).verdict == "cannot tell"


def test_a_chat_server_gets_corrections_and_liked_outputs_as_turns(serve):
    with ChatServer() as upstream:
        server = serve(policy=upstream.address, model="m", candidates=1, memory=True)
        server.feedback(server.respond("s1 s2").id, correction="good1 good2")
        liked, disliked = server.respond("s3 s4"), server.respond("s5 s6")
        server.feedback(liked.id, True)
        server.feedback(disliked.id, False)
        server.flush()
        server.respond("s1 s7")
        upstream.shutdown()
    asked = [message["content"] for message in upstream.requests[-1]["messages"]]
    assert asked == ["s3 s4", liked.y, "s1 s2", "good1 good2", "s1 s7"]
