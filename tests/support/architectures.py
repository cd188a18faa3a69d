"""A tiny random model of each architecture that people run, with its own kind of tokeniser."""

import io
import json

import sentencepiece
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

LETTERS = ["▁a", "▁b", "▁c"]
PIECES = [("▁", -9.0), *((piece, -1.0) for piece in LETTERS)]
BART_SIZES = {
    "d_model": 16,
    "init_std": 0.3,
    "max_position_embeddings": 64,
    **{
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
    },
}
CHAT_SIZES = {
    "vocab_size": 9,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "initializer_range": 0.3,
    **{"eos_token_id": 0, "bos_token_id": 0, "pad_token_id": 5},
}
CHAT = (
    "{% for m in messages %}<{{ m.role[0] }}> {{ m.content }} <turn> {% endfor %}"
    "{% if add_generation_prompt %}<a> {{ 'c' if think }}{% endif %}"
).replace("<{{ m.role[0] }}>", "{{ '<a>' if m.role == 'assistant' else '<u>' }}")


def _sentencepiece(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b c"] * 9),
        model_writer=model,
        model_type="word",
        vocab_size=6,
        minloglevel=2,
    )
    (folder / "pieces").write_bytes(model.getvalue())
    return str(folder / "pieces")


def _vocabulary(folder, name, tokens):
    (folder / name).write_text(json.dumps({token: k for k, token in enumerate(tokens)}))
    return str(folder / name)


def _marian(folder, separate=False, zero_start=True):
    tokens, pieces = (
        ["</s>", "<unk>", *LETTERS, ">>deu<<", ">>fra<<", "<pad>"],
        _sentencepiece(folder),
    )
    targets = ["</s>", "<unk>", *LETTERS[::-1], "▁x", "▁y", "<pad>", "▁z"]
    files = [_vocabulary(folder, "ours", tokens), _vocabulary(folder, "theirs", targets)]
    tokenizer = hf.MarianTokenizer(pieces, pieces, *files[: 1 + separate], separate_vocabs=separate)
    config = hf.MarianConfig(
        vocab_size=8,
        decoder_vocab_size=8 + separate,
        share_encoder_decoder_embeddings=not separate,
        **{"pad_token_id": 7, "decoder_start_token_id": 7, "eos_token_id": 0},
        **BART_SIZES,
    )
    model = hf.MarianMTModel(config)
    model.get_decoder().embed_tokens.weight.data[7] = 0 if zero_start else torch.randn(16)
    model.generation_config.bad_words_ids = [[7]]
    return model, tokenizer


def _m2m100(tokenizer, size):
    return hf.M2M100ForConditionalGeneration(
        hf.M2M100Config(vocab_size=size, **BART_SIZES)
    ), tokenizer


def _nllb(_):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "▁", "a", "b", "c", *LETTERS]
    tokenizer = hf.NllbTokenizer(
        {token: k for k, token in enumerate(tokens)},
        [("▁", letter) for letter in "abc"],
        extra_special_tokens=["eng_Latn", "deu_Latn", "arb_Arab", "zho_Hans", "zho_Hant"],
    )
    return _m2m100(tokenizer, len(tokenizer))


def _plain_m2m100(folder):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *LETTERS]
    tokenizer = hf.M2M100Tokenizer(_vocabulary(folder, "ours", tokens), _sentencepiece(folder))
    tokenizer.add_tokens(list(tokenizer.lang_token_to_id), special_tokens=True)
    return _m2m100(tokenizer, len(tokens) + 108)


def _mbart(kind, **settings):
    special = ("<s>", "<pad>", "</s>", "<unk>")
    # mBART-50's tokeniser takes SentencePiece's own order, and puts it right.
    special = ("<unk>", "<s>", "</s>") if kind is hf.MBart50Tokenizer else special
    tokenizer = kind([*((token, 0.0) for token in special), *PIECES])
    config = hf.MBartConfig(
        vocab_size=len(tokenizer.get_vocab()), normalize_before=True, **BART_SIZES, **settings
    )
    return hf.MBartForConditionalGeneration(config), tokenizer


def _words(chats):
    tokens = ["</s>", "<unk>", "a", "b", "c", "<pad>", "<u>", "<a>", "<turn>"]
    core = Tokenizer(models.WordLevel({token: k for k, token in enumerate(tokens)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        **{"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
        extra_special_tokens=tokens[-3:],
        chat_template=CHAT if chats else None,
    )


def _chat(config):
    return hf.AutoModelForCausalLM.from_config(config), _words(chats=True)


def _gemma3(_):
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    config = hf.Gemma3Config(
        text_config=CHAT_SIZES | {"sliding_window": 4},
        vision_config=sizes | {"image_size": 4, "patch_size": 2},
        mm_tokens_per_image=4,
        **{"eos_token_id": 0, "image_token_index": 99},
    )
    return _chat(config)


def _t5gemma(_):
    side = CHAT_SIZES | {"final_logit_softcapping": 2.0}
    encoder = hf.T5GemmaModuleConfig(**side | {"max_position_embeddings": 48})
    config = hf.T5GemmaConfig(encoder=encoder, decoder=hf.T5GemmaModuleConfig(**side), vocab_size=9)
    return hf.T5GemmaForConditionalGeneration(config), _words(chats=False)


def _t5(_):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    ids = {"eos_token_id": 0, "pad_token_id": 5, "decoder_start_token_id": 5}
    return hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=9, **sizes, **ids)), _words(False)


MAMBA = {"mamba_d_ssm": 16, "mamba_n_heads": 2, "mamba_d_state": 4, "mamba_chunk_size": 4}
BUILDERS = {
    "t5": _t5,
    "marian": _marian,
    "marian with two vocabularies": lambda folder: _marian(folder, separate=True),
    "marian with a pad row": lambda folder: _marian(folder, zero_start=False),
    "m2m100": _plain_m2m100,
    "nllb": _nllb,
    "mbart-25": lambda _: _mbart(hf.MBartTokenizer),
    "mbart-50": lambda _: _mbart(hf.MBart50Tokenizer, decoder_start_token_id=2),
    "t5gemma": _t5gemma,
    "llama": lambda _: _chat(hf.LlamaConfig(**CHAT_SIZES)),
    "qwen3": lambda _: _chat(hf.Qwen3Config(**CHAT_SIZES)),
    "gemma2": lambda _: _chat(hf.Gemma2Config(**CHAT_SIZES, final_logit_softcapping=2.0)),
    "gemma3": _gemma3,
    "falcon-h1": lambda _: _chat(hf.FalconH1Config(**CHAT_SIZES, **MAMBA, lm_head_multiplier=0.3)),
}
MULTILINGUAL = ("m2m100", "nllb", "mbart-25", "mbart-50")


def save_architecture(name, folder):
    torch.manual_seed(0)
    model, tokenizer = BUILDERS[name](folder)
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    return folder / "model"
