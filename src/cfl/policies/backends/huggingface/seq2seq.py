"""Encoder-decoder models: T5, Marian, M2M100, NLLB, mBART and their kind."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cfl.errors import warn
from cfl.policies.backends.huggingface import ctranslate, t5
from cfl.policies.backends.huggingface.checkpoint import Checkpoint
from cfl.policies.backends.huggingface.languages import Languages
from cfl.policies.backends.huggingface.network import Pretrained, positions_of
from cfl.policies.network import DecoderState, Hypothesis, Ids, pad, real_positions
from cfl.policies.prefix_trees import PrefixTrees
from cfl.policies.prompts import Decoding
from cfl.records import Prompt
from cfl.runtime.devices import send


class Seq2Seq(Pretrained):
    """Where the decoder is given a language's token, that token rides at the end of the source."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        generation, config, tokenizer = checkpoint.generation, checkpoint.config, self.tokenizer
        self.languages = Languages.of(tokenizer)
        self._forces_language = bool(self.languages) and hasattr(tokenizer, "src_lang")
        start = generation.decoder_start_token_id
        if start is None:
            start = getattr(config, "decoder_start_token_id", None)
        if start is None:
            start = generation.bos_token_id
        forced = getattr(generation, "forced_bos_token_id", None)
        self._opening: list[int] = [start] if forced is None else [start, forced]
        self._default_languages = Prompt("")
        if self.languages:
            self.prompting = [*self.prompting, "target_language"]
        if self._forces_language:
            self.prompting = [*self.prompting, "source_language"]
            # mBART-25 starts with the language itself, and the others give it after a start token.
            is_first = type(tokenizer).__name__.removesuffix("Fast") == "MBartTokenizer"
            last_given = tokenizer.convert_ids_to_tokens(self._opening[-1])
            for code, token in self.languages.tokens.items():
                if token == last_given:
                    self._default_languages = Prompt("", tokenizer.src_lang, code)
            self._opening = [] if is_first else [start]
        self.may_read_trees = config.model_type in t5.MODEL_TYPES
        self._opening_length = len(self._opening) + self._forces_language
        self.max_source_length = positions_of(checkpoint.source_config) + self._forces_language
        self.max_target_length = self.positions - self._opening_length
        self._translator: tuple[tuple[str, ...], ctranslate.Translator | None] = ((), None)

    def __getstate__(self) -> dict[str, Any]:
        """A worker opens a translator of its own."""
        return vars(self) | {"_translator": ("", None)}

    def encode_sources(self, prompts: Sequence[Prompt], decoding: Decoding) -> list[Ids]:
        groups: dict[tuple[str | None, str | None], list[int]] = {}
        for place, prompt in enumerate(prompts):
            groups.setdefault((prompt.source_language, prompt.target_language), []).append(place)
        encoded: dict[int, Ids] = {}
        for languages, places in groups.items():
            before, after = self._set_languages(*languages)
            found = self.tokenizer([before + prompts[place].text for place in places])["input_ids"]
            encoded |= {place: [*ids, *after] for place, ids in zip(places, found, strict=True)}
        return [encoded[place] for place in range(len(prompts))]

    def _set_languages(self, source: str | None, target: str | None) -> tuple[str, Ids]:
        """Set the tokeniser's languages. Gives what goes before a source, and after its tokens."""
        if not self._forces_language:
            # A Marian source may bring its own mark, in a prefix.
            code = self.languages.code_for(target, "--target-language") if target else None
            return f"{self.languages.tokens[code]} " if code else "", []
        default, tokenizer = self._default_languages, self.tokenizer
        source = self.languages.code_for(source or default.source_language, "--source-language")
        target = self.languages.code_for(target or default.target_language, "--target-language")
        tokenizer.src_lang, tokenizer.tgt_lang = source, target
        return "", [tokenizer.convert_tokens_to_ids(self.languages.tokens[target])]

    def _split_off_language(self, sources: Sequence[Ids]) -> tuple[Sequence[Ids], list[Ids]]:
        """What the encoder reads, and the tokens that the decoder is given."""
        if not self._forces_language:
            return sources, [self._opening] * len(sources)
        return [ids[:-1] for ids in sources], [[*self._opening, ids[-1]] for ids in sources]

    def encode_targets(
        self, texts: Sequence[str], prompts: Sequence[Prompt] | None = None
    ) -> list[Ids]:
        side = "text" if self._forces_language else "text_target"
        encoded = self.tokenizer(**{side: list(texts)}, add_special_tokens=False)["input_ids"]
        return [[*ids, self.end_ids[0]] for ids in encoded]

    def _encoded(self, sources: Sequence[Ids]) -> tuple[Tensor, Tensor]:
        """The encoder's output [B, S, H], and its mask [B, S]."""
        ids, mask = pad(sources, self.device)
        return self.checkpoint.model.get_encoder()(input_ids=ids, attention_mask=mask)[0], mask

    def run_decoder(
        self, memory: Tensor, mask: Tensor | None, ids: Tensor, **arguments: Any
    ) -> Tensor:
        return self.run(
            encoder_outputs=self.checkpoint.encoder_output(memory),
            attention_mask=mask,
            decoder_input_ids=ids,
            **arguments,
        )

    def start(self, sources: Sequence[Ids]) -> DecoderState:
        sources, openings = self._split_off_language(sources)
        return _State(self, *self._encoded(sources), pad(openings, self.device)[0])

    def hidden_states(self, sources: Sequence[Ids], targets: Sequence[Sequence[Ids]]) -> Tensor:
        sources, openings = self._split_off_language(sources)
        if self.shortcuts.reads_trees:
            trees = PrefixTrees.of(openings, targets, self.device)
            return t5.hidden_of_trees(self.checkpoint.model, self.run_decoder, sources, trees)
        memory, mask = self._encoded(sources)
        flat = [(o, ids) for o, group in zip(openings, targets, strict=True) for ids in group]
        owner = send(torch.repeat_interleave(torch.tensor([len(g) for g in targets])), self.device)
        shifted, _ = pad([[*opening, *ids[:-1]] for opening, ids in flat], self.device)
        hidden = self.run_decoder(memory[owner], mask[owner], shifted)
        starts, lengths = [self._opening_length - 1] * len(flat), [len(ids) for _, ids in flat]
        return hidden.flatten(0, 1)[real_positions(starts, lengths, hidden.shape[1], self.device)]

    def prepare_export(self, decoding: Decoding) -> dict[str, Any]:
        """Languages that vary with the input are left to the caller."""
        languages = decoding.source_language, decoding.target_language
        settings = super().prepare_export(decoding)
        if self._forces_language and "{" not in str(languages):
            name = "forced_bos_token_id" if self._opening else "decoder_start_token_id"
            settings[name] = self._set_languages(*languages)[1][0]
        return settings

    def converter_settings(self) -> dict[str, Any]:
        model = self.checkpoint.model
        if self.checkpoint.config.model_type == "marian":
            if not model.config.share_encoder_decoder_embeddings:
                raise ctranslate.Unavailable("this Marian model has two vocabularies")
            if model.get_input_embeddings().weight[self._opening[0]].any():
                raise ctranslate.Unavailable("this Marian model does not start from zeros")
        if not self._forces_language:
            return {}
        start = self.tokenizer.convert_ids_to_tokens(self._opening)
        # It insists on a first token, which mBART-50's tokeniser does not name.
        first = self.tokenizer.bos_token or self.tokenizer.eos_token
        return {"decoder_start_token": next(iter(start), None), "bos_token": first}

    def fast_search(
        self, sources: Sequence[Ids], decoding: Decoding
    ) -> list[list[Hypothesis]] | None:
        if decoding.engine == "torch" or decoding.max_length < 2:
            return None
        to_tokens = self.tokenizer.convert_ids_to_tokens
        sources, openings = self._split_off_language(sources)
        # CTranslate2 drops Marian's pad token from the vocabulary, and refuses to hear of it.
        dropped = self._opening if self.checkpoint.config.model_type == "marian" else []
        request = ctranslate.Request(
            [to_tokens(list(ids)) for ids in sources],
            # It has a start token of its own, unless that is the language.
            [to_tokens(list(ids[bool(self._opening) :])) for ids in openings],
            self._opening_length - 1,
            to_tokens([token for token in self.banned_ids if token not in dropped]),
        )
        key = self.weights_key(), ctranslate.PRECISIONS[decoding.engine]
        if key != self._translator[0]:
            self._translator = key, self._open_translator(*key, request)
        _, translator = self._translator
        if translator is None:
            return None
        return translator.search(
            request, decoding, self.tokenizer.convert_tokens_to_ids, self.end_ids[0]
        )

    def _open_translator(
        self, key: str, precision: str, trial: ctranslate.Request
    ) -> ctranslate.Translator | None:
        try:
            return ctranslate.Translator(key, self.converted, precision, self.device, trial)
        except ctranslate.Unavailable as reason:
            warn(f"Decoding with PyTorch, which is slower. {reason}")
            return None


class _State(DecoderState):
    def __init__(self, network: Seq2Seq, memory: Tensor, mask: Tensor, openings: Tensor) -> None:
        self.network, self.memory, self.mask, self.openings = network, memory, mask, openings
        self.cache = network.checkpoint.new_cache()

    def next_hidden(self, previous: Tensor | None) -> Tensor:
        ids = self.openings if previous is None else previous[:, None]
        return self.network.run_decoder(self.memory, self.mask, ids, cache=self.cache)[:, -1]

    def select(self, rows: Tensor) -> None:
        self.memory, self.mask = self.memory[rows], self.mask[rows]
        self.cache.reorder_cache(rows)
