"""What every architecture must do, against transformers' own answers."""

import importlib.util
import json
import warnings
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import fsspec
import peft
import pytest
import torch
import transformers
from support.architectures import BUILDERS, MULTILINGUAL, save_architecture
from support.toy import write_lines
from tokenizers import Tokenizer, models, pre_tokenizers

import cfl
from cfl.policies.backends.huggingface import ctranslate, t5
from cfl.policies.backends.huggingface.languages import Languages
from cfl.policies.loading import open_policy
from cfl.policies.policy import Policy
from cfl.storage.folder import Folder

INPUTS = [cfl.Input("a b c a b"), cfl.Input("c")]
LANGUAGES = {"source_language": "en", "target_language": "de"}
CODES = {"m2m100": ("en", "__de__"), "nllb": ("eng_Latn", "deu_Latn")}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
needs_ctranslate2 = pytest.mark.skipif(
    not importlib.util.find_spec("ctranslate2"), reason="no CTranslate2"
)


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda name: save_architecture(name, tmp_path_factory.mktemp("model")))


@pytest.fixture
def opened(folder_of):
    def invoke(name, device="cpu", **options):
        languages = LANGUAGES if name in MULTILINGUAL else {}
        usual = {"max_length": 6, "engine": "torch", "candidates": 3, **languages}
        return open_policy(folder_of(name), device, usual | options).decoder

    return invoke


@dataclass
class Plain:
    """The model as its own documentation has it called."""

    name: str
    folder: Path
    adapter: Path | None = None

    @torch.no_grad()
    def log_prob(self, source, target):
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
        seq2seq = transformers.AutoConfig.from_pretrained(self.folder).is_encoder_decoder
        kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
        model = kind.from_pretrained(self.folder)
        model = peft.PeftModel.from_pretrained(model, self.adapter) if self.adapter else model
        if not seq2seq:
            chat = [{"role": "user", "content": source}]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            logits = model(torch.tensor([prompt + target])).logits[0, len(prompt) - 1 : -1]
        else:
            settings = model.generation_config
            start = settings.decoder_start_token_id
            opening = [settings.bos_token_id if start is None else start]
            if self.name in MULTILINGUAL:
                tokenizer.src_lang, code = CODES.get(self.name, ("en_XX", "de_DE"))
                opening = [2] * (self.name != "mbart-25") + [tokenizer.convert_tokens_to_ids(code)]
            ids = tokenizer(source, return_tensors="pt")["input_ids"]
            logits = model(input_ids=ids, decoder_input_ids=torch.tensor([opening + target])).logits
            logits = logits[0, len(opening) - 1 : -1]
            if self.name.startswith(("marian", "m2m100", "nllb", "t5gemma")):
                logits[:, tokenizer.pad_token_id] = -torch.inf
        return logits.log_softmax(1)[range(len(target)), target].sum().item()


def target_of(policy):
    return list(policy.network.encode_targets(["a c b"])[0])


@torch.no_grad()
def scored(policy):
    return policy.log_prob(INPUTS, [cfl.Output("a c b"), cfl.Output("b")]).tolist()


def train(policy, lora_rank):
    policy.network.unfreeze(lora_rank)
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", BUILDERS)
def test_probabilities_are_the_models_own_and_sum_to_one(opened, folder_of, name, device):
    policy = opened(name, device)
    own = Plain(name, folder_of(name)).log_prob(INPUTS[0].text, target_of(policy))
    assert scored(policy)[0] == pytest.approx(own, abs=1e-3)
    assert policy.network.shortcuts.projects == (name != "falcon-h1")
    samples = policy.sample(INPUTS * 8, Policy(policy).generator(0))
    again = policy.log_prob(INPUTS * 8, samples).tolist()
    assert again == pytest.approx([sample.log_prob for sample in samples], abs=1e-3)
    listed = policy.candidates(INPUTS)[1]
    outputs = [cfl.Output("", token_ids=c.token_ids) for c in listed]
    again = policy.log_prob([INPUTS[1]] * 3, outputs).tolist()
    assert again == pytest.approx([c.features["log_prob"] for c in listed], abs=1e-3)

    policy.configure({"max_length": 2})
    ends, size = policy.network.end_ids, policy.network.module.get_output_embeddings().out_features
    every = [cfl.Output("", token_ids=[k, *ends[: k not in ends]]) for k in range(size)]
    assert policy.log_prob(INPUTS[:1] * size, every).exp().sum().item() == pytest.approx(
        1, abs=1e-4
    )


@pytest.mark.parametrize("lora_rank", [0, 2])
@pytest.mark.parametrize("name", BUILDERS)
def test_saving_loading_and_exporting_change_nothing(run, opened, folder_of, name, lora_rank):
    policy = opened(name)
    untrained = scored(policy)
    train(policy, lora_rank)
    trained = scored(policy)
    assert trained != pytest.approx(untrained, abs=0.01)
    Policy(policy).save(Folder("model"))
    assert scored(cfl.load_policy("model", "cpu").decoder) == pytest.approx(trained, abs=1e-4)
    run("export", "model", out="plain")
    forms = [Plain(name, Path("plain"))]
    if lora_rank:
        run("export", "model", format="peft", out="adapter")
        forms.append(Plain(name, folder_of(name), Path("adapter")))
    for form in forms:
        assert form.log_prob(INPUTS[0].text, target_of(policy)) == pytest.approx(
            trained[0], abs=1e-3
        )


@needs_ctranslate2
@pytest.mark.parametrize("name", [name for name in BUILDERS if name.startswith(("m", "nllb"))])
def test_ctranslate2_gives_true_probabilities_or_is_not_used(opened, name):
    policy = opened(name, engine="auto")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", cfl.CflWarning)
        listed = policy.candidates(INPUTS)[0]
    assert any("PyTorch" in str(one.message) for one in said) == ("with" in name), said
    outputs = [cfl.Output("", token_ids=c.token_ids) for c in listed]
    exact = policy.log_prob(INPUTS[:1] * 3, outputs).tolist()
    assert [c.features["log_prob"] for c in listed] == pytest.approx(exact, abs=1e-3)


@needs_ctranslate2
def test_only_the_int8_engine_rounds(opened):
    policy, errors = opened("marian"), {}
    for engine in ("auto", "int8"):
        policy.configure({"engine": engine})
        best = policy.candidates(INPUTS)[0][0]
        exact = policy.log_prob(INPUTS[:1], [cfl.Output("", token_ids=best.token_ids)]).item()
        errors[engine] = abs(best.features["log_prob"] - exact)
    assert errors["auto"] < 1e-4 < errors["int8"]


@needs_ctranslate2
def test_ctranslate2_leaves_pytorch_its_threads(opened, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    Policy(opened("marian", engine="auto")).best(INPUTS)
    assert torch.get_num_threads() == 3


@needs_ctranslate2
def test_a_ctranslate2_that_fails_at_its_first_translation_is_not_used(opened, monkeypatch):
    class WithoutCublas:
        def __init__(self, *_, **__):
            pass

        def translate_batch(self, *_, **__):
            raise RuntimeError("Library libcublas.so.12 is not found")

    monkeypatch.setattr("ctranslate2.Translator", WithoutCublas)
    with pytest.warns(cfl.CflWarning, match="libcublas"):
        assert Policy(opened("marian", engine="auto")).best(INPUTS) == Policy(
            opened("marian")
        ).best(INPUTS)


@needs_ctranslate2
def test_an_exported_ctranslate2_folder_translates_by_itself(run, opened, monkeypatch):
    import ctranslate2

    # Each processor rounds int8 in its own way, so tokens are compared in float32.
    monkeypatch.setitem(ctranslate.PRECISIONS, "int8", "float32")
    train(policy := opened("nllb", candidates=1), 2)
    Policy(policy).save(Folder("model"))
    run("export", "model", format="ctranslate2", out="fast")
    tokenizer = transformers.AutoTokenizer.from_pretrained("fast", src_lang="eng_Latn")
    tokens = tokenizer.convert_ids_to_tokens(tokenizer.encode(INPUTS[0].text))
    (result,) = ctranslate2.Translator("fast").translate_batch(
        [tokens], [["deu_Latn"]], beam_size=1, max_decoding_length=6, min_decoding_length=0
    )
    wanted = policy.candidates(INPUTS)[0][0].token_ids[:-1]
    assert tokenizer.convert_tokens_to_ids(result.hypotheses[0][1:]) == list(wanted)


@pytest.mark.parametrize(
    ("name", "given", "code"),
    [
        ("nllb", "DEU_latn", "deu_Latn"),
        ("nllb", "ar", "arb_Arab"),
        ("nllb", "zh", "zho_Hans"),
        ("nllb", "zh-TW", "zho_Hant"),
        ("mbart-50", "pt-BR", "pt_XX"),
        ("m2m100", "deu", "de"),
        ("marian", "fr", "fra"),
    ],
)
def test_a_language_is_found_by_any_usual_code(opened, name, given, code):
    assert opened(name).network.languages.code_for(given, "--target-language") == code


def test_a_language_is_never_given_another_script():
    languages = Languages({code: code for code in ("kor_Hang", "srp_Cyrl")})
    assert [languages.code_for(tag, "--flag") for tag in ("ko", "sr")] == ["kor_Hang", "srp_Cyrl"]
    with pytest.raises(cfl.CflError, match="no language 'sr-Latn'"):
        languages.code_for("sr-Latn", "--flag")


def test_a_wrong_or_missing_language_lists_the_models_own(run, folder_of):
    options = {"policy": folder_of("nllb"), "source": write_lines(Path("x"), ["a"])}
    listing = "one of: arb_Arab, deu_Latn, eng_Latn"
    run("translate", **options, source_language="en", fails=f"--target-language {listing}")
    run(
        "translate",
        **options,
        source_language="nl",
        fails=f"'nl'. Give --source-language {listing}",
    )
    run(
        "translate",
        **options | {"policy": folder_of("llama")},
        target_language="de",
        fails="--template",
    )


@pytest.mark.parametrize("name", ["nllb", "marian"])
def test_each_row_may_have_its_own_language(opened, name):
    codes = ["de", "en" if name == "nllb" else "fr"]
    inputs = [cfl.Input("a b", context={"to": code}) for code in codes]
    together = opened(name, target_language="{to}").candidates(inputs)
    apart = [opened(name, target_language=code).candidates(inputs[:1])[0] for code in codes]
    scores = [[c.score for some in lists for c in some] for lists in (together, apart)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    assert together[0][0].score != pytest.approx(together[1][0].score, abs=1e-4)


def test_a_chat_ends_with_its_own_token_and_only_the_source_is_cut(opened):
    options = {
        "system_prompt": "b b",
        "chat_arguments": {"think": True},
        "template": "c {source} {n}",
    }
    policy = opened("gemma3", **options)
    spelled = policy.network.tokenizer.convert_ids_to_tokens
    assert spelled(policy.network.encode_targets(["a"])[0]) == ["a", "<turn>"]
    (ids,) = policy.encode_sources([cfl.Input("a " * 100, context={"n": "b"})])
    assert 28 <= len(ids) <= 32
    kept = " ".join(token for token in spelled(ids) if token != "a")
    assert kept == "<u> b b <turn> <u> c b <turn> <a> c"


def test_a_chat_model_gets_a_conversation_as_turns_and_loses_the_oldest_first(opened):
    policy = opened("llama")
    talk = [
        ("system", "c"),
        ("user", "a " * 30),
        ("ai", "a"),
        ("user", "b"),
        ("ai", "a"),
        ("user", "c"),
    ]
    (ids,) = policy.encode_sources([cfl.conversation(talk)])
    spelled = " ".join(policy.network.tokenizer.convert_ids_to_tokens(ids))
    assert spelled == "<u> c <turn> <u> b <turn> <a> a <turn> <u> c <turn> <a>"


@pytest.mark.parametrize(("prompt", "first"), [("de:", "Ġ"), ("de:\n", "a"), ("de: (", "a")])
def test_a_plain_causal_model_is_scored_on_the_space_that_it_writes(tmp_path, prompt, first):
    tokens = ["</s>", *pre_tokenizers.ByteLevel.alphabet()]
    core = Tokenizer(models.BPE({token: k for k, token in enumerate(tokens)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
    tokenizer.save_pretrained(tmp_path)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=len(tokens), **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    policy = open_policy(tmp_path, "cpu", {})
    ids = tokenizer.convert_tokens_to_ids([*dict.fromkeys([first, "a"]), "</s>"])
    outputs = [cfl.Output("a"), cfl.Output("a", token_ids=ids)]
    by_text, by_ids = policy.log_prob([cfl.Input(prompt)] * 2, outputs).tolist()
    assert by_text == pytest.approx(by_ids)


@needs_ctranslate2
def test_an_exported_chat_model_stops_at_the_end_of_its_turn(run, opened):
    train(policy := opened("llama"), 2)
    Policy(policy).save(Folder("learned"))
    run("export", "learned", format="ctranslate2", out="fast")
    assert json.loads(Path("fast/config.json").read_text())["eos_token"] == "<turn>"


def test_a_templates_date_does_not_move(opened):
    policy = opened("llama")
    policy.network.tokenizer.chat_template = "{{ 'a' if strftime_now('%Y') == '2025' else 'b' }}"
    assert policy.encode_sources(INPUTS[:1]) == [[2]]


def test_nested_limits_are_read(opened):
    network = opened("t5gemma").network
    assert (network.max_source_length, network.max_target_length) == (48, 63)


def test_the_plain_path_is_taken_where_a_hook_of_t5s_is_gone(opened, monkeypatch):
    fast = opened("t5")
    assert fast.network.shortcuts.reads_trees
    expected = scored(fast)
    monkeypatch.setattr(t5, "_biased", lambda attention, _: attention.gone)
    assert scored(opened("t5")) == pytest.approx(expected, abs=1e-4)


def test_a_marian_model_from_a_url_can_be_copied(opened):
    train(policy := opened("marian"), 0)
    Policy(policy).save(Folder("memory://marian[1]"))
    remote = cfl.load_policy("memory://marian[1]", "cpu").decoder
    assert scored(open_policy(remote, "cpu", {}).decoder) == pytest.approx(scored(policy), abs=1e-4)
    fsspec.filesystem("memory").store.clear()


@pytest.mark.parametrize("candidates", [1, 3])
def test_a_model_with_sampling_settings_is_exported(run, tmp_path, candidates):
    file = save_architecture("mbart-50", tmp_path) / "generation_config.json"
    settings = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "length_penalty": 2.0}
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    options = LANGUAGES | {"candidates": candidates, "max_length": 5, "engine": "torch"}
    train(policy := open_policy(file.parent, "cpu", options).decoder, 2)
    Policy(policy).save(Folder("learned"))
    run("export", "learned", out="plain")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("plain")
    tokenizer = transformers.AutoTokenizer.from_pretrained("plain")
    (written,) = model.generate(**tokenizer("a b", return_tensors="pt"))
    assert tokenizer.convert_ids_to_tokens(written[:2]) == ["</s>", "de_DE"]
    assert model.generation_config.num_beams == candidates


def test_an_output_that_the_model_cannot_write_has_probability_zero(opened):
    with pytest.warns(cfl.CflWarning, match="tokeniser lacks"):
        assert opened("t5").log_prob(INPUTS[:1], [cfl.Output("a ₪")]) == -torch.inf
