"""Causal models, with or without a chat template."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date
from typing import Any

import torch
from jinja2 import TemplateError
from torch import Tensor

from cfl.errors import CflError, first_line
from cfl.policies.backends.huggingface.checkpoint import Checkpoint
from cfl.policies.backends.huggingface.network import Pretrained
from cfl.policies.network import DecoderState, Ids, pad, real_positions
from cfl.policies.prefix_trees import PrefixTrees
from cfl.policies.prompts import Decoding
from cfl.records import Prompt

# Models that take any attention mask and any positions.
TREE_READERS = ("llama", "gpt2", "mistral", "qwen2", "qwen3")
# A template that printed today's date would change every probability overnight.
FIXED_DAY = date(2025, 1, 1)
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
ANSWER = "An answer."
# So many of a prompt's last characters decide how the output after it is tokenised.
PROMPT_END = 40


class Causal(Pretrained):
    """The source is the user's turn of a chat, or a plain prompt without a chat template."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.max_source_length = self.max_target_length = self.positions // 2
        config = checkpoint.text_config
        has_window = getattr(config, "sliding_window", None)
        self.may_read_trees = config.model_type in TREE_READERS and not has_window
        # The first end token is the one that closes a given output.
        closing = (
            [self.tokenizer.eos_token_id] if self.tokenizer.eos_token_id in self.end_ids else []
        )
        self.continues_prompts = self.tokenizer.chat_template is None
        if not self.continues_prompts:
            self.prompting = [*self.prompting, "system_prompt", "chat_arguments"]
            closing = self._end_of_turn()[:1] or closing
        self.end_ids = list(dict.fromkeys([*closing, *self.end_ids]))

    def _end_of_turn(self) -> list[int]:
        """The special tokens that the chat template puts after an answer."""
        chat = [
            {"role": "user", "content": "A question?"},
            {"role": "assistant", "content": ANSWER},
        ]
        _, found, after = self._rendered([chat], {})[0].rpartition(ANSWER)
        ids = self.tokenizer(after if found else "", add_special_tokens=False)["input_ids"]
        added = self.tokenizer.added_tokens_decoder
        return [token for token in ids if token in added and added[token].content.strip()]

    def _rendered(self, chats: Sequence[Any], arguments: dict[str, Any]) -> list[str]:
        try:
            template = self.tokenizer.get_chat_template()
            template = TODAY.sub(lambda call: repr(FIXED_DAY.strftime(call[2])), template)
            named = {**arguments, "chat_template": template, "tokenize": False}
            return self.tokenizer.apply_chat_template(chats, **named)
        except (TemplateError, TypeError) as error:
            raise CflError(
                f"The chat template of {self.checkpoint.name} fails: {first_line(error)} Check "
                "--system-prompt and --chat-argument."
            ) from None

    def encode_sources(self, prompts: Sequence[Prompt], decoding: Decoding) -> list[Ids]:
        if self.tokenizer.chat_template is None:
            encoded = self.tokenizer([prompt.text for prompt in prompts])["input_ids"]
            return [ids or self.end_ids[:1] for ids in encoded]
        arguments = {**(decoding.chat_arguments or {}), "add_generation_prompt": True}
        texts = self._rendered([prompt.messages for prompt in prompts], arguments)
        return self.tokenizer(texts, add_special_tokens=False)["input_ids"]

    def encode_targets(
        self, texts: Sequence[str], prompts: Sequence[Prompt] | None = None
    ) -> list[Ids]:
        encoded = self._plain_ids(texts)
        if prompts is not None:
            heads = [prompt.text[-PROMPT_END:] for prompt in prompts]
            lines = [
                head + _gap(head, text) + text for head, text in zip(heads, texts, strict=True)
            ]
            rows = zip(self._plain_ids(heads), self._plain_ids(lines), strict=True)
            for row, (head, line) in enumerate(rows):
                # Where a token would span both, the prompt's tokens stand, and the text's own.
                if line[: len(head)] == head:
                    encoded[row] = line[len(head) :]
        return [[*ids, self.end_ids[0]] for ids in encoded]

    def _plain_ids(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenizer(list(texts), add_special_tokens=False)["input_ids"]

    def converter_settings(self) -> dict[str, Any]:
        # It stops at one token, which must be the one that ends a turn.
        return {"eos_token": self.tokenizer.convert_ids_to_tokens(self.end_ids[0])}

    def start(self, sources: Sequence[Ids]) -> DecoderState:
        return _State(self, *pad(sources, self.device, left=True))

    def hidden_states(self, sources: Sequence[Ids], targets: Sequence[Sequence[Ids]]) -> Tensor:
        pairs = [(s, ids) for s, group in zip(sources, targets, strict=True) for ids in group]
        if len(pairs) > len(sources) and self.shortcuts.reads_trees:
            trees = PrefixTrees.of(sources, targets, self.device)
            hidden = self.run(
                input_ids=trees.tokens,
                attention_mask=trees.attention_bias(),
                position_ids=trees.depths,
            )
            return hidden.flatten(0, 1)[trees.predictors]
        # Padding comes last, where causal attention cannot see it.
        joined, _ = pad([[*source, *ids[:-1]] for source, ids in pairs], self.device)
        hidden = self.run(input_ids=joined)
        starts, lengths = [len(s) - 1 for s, _ in pairs], [len(ids) for _, ids in pairs]
        return hidden.flatten(0, 1)[real_positions(starts, lengths, hidden.shape[1], self.device)]


def _gap(prompt: str, text: str) -> str:
    """Decoding strips the space that a model writes after a prompt such as "German:"."""
    if not (prompt and text) or prompt[-1].isspace() or text[0].isspace():
        return ""
    opens = unicodedata.category(prompt[-1]) in ("Ps", "Pi") or prompt.endswith(' "')
    is_wide = unicodedata.east_asian_width(prompt[-1]) in ("W", "F")
    return "" if opens or is_wide else " "


class _State(DecoderState):
    def __init__(self, network: Causal, prompts: Tensor, mask: Tensor) -> None:
        self.network, self.prompts, self.mask = network, prompts, mask.long()
        self.cache = network.checkpoint.new_cache()

    def next_hidden(self, previous: Tensor | None) -> Tensor:
        ids = self.prompts if previous is None else previous[:, None]
        if previous is not None:
            self.mask = torch.cat([self.mask, torch.ones_like(ids)], 1)
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        return self.network.run(
            self.cache, input_ids=ids, attention_mask=self.mask, position_ids=positions
        )[:, -1]

    def select(self, rows: Tensor) -> None:
        self.mask = self.mask[rows]
        self.cache.reorder_cache(rows)
