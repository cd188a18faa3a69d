"""A bidirectional GRU encoder, and a GRU decoder with Bahdanau attention."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from cfl.policies.network import Ids, pad
from cfl.runtime.fast_linear import FastLinear


@dataclass(frozen=True)
class Architecture:
    hidden_size: int
    embedding_size: int
    dropout: float
    vocabulary: str
    vocabulary_size: int
    max_training_length: int
    tied: bool
    """Whether the output layer shares the target embeddings."""


PRESETS = {
    "cpu": Architecture(256, 256, 0.1, "bpe", 4000, 100, tied=True),
    "paper": Architecture(800, 300, 0.5, "words", 30_000, 50, tied=False),
}


@dataclass
class Memory:
    """The encoded sources and the decoder's state, one row for each output being written."""

    values: Tensor
    """[B, S, 2H]."""
    keys: Tensor
    """[B, S, H]."""
    padding: Tensor
    """[B, S]: 0, or -inf past a source's end."""
    state: Tensor
    """[B, H]."""
    context: Tensor
    """[B, 2H]."""

    def select(self, rows: Tensor | slice) -> "Memory":
        return Memory(*(tensor[rows] for tensor in vars(self).values()))


class AttentionGru(nn.Module):
    def __init__(self, shape: Architecture, source_size: int, target_size: int) -> None:
        super().__init__()
        hidden, embedding = shape.hidden_size, shape.embedding_size
        self.dropout = nn.Dropout(shape.dropout)
        self.source_embedding = nn.Embedding(source_size, embedding)
        self.target_embedding = nn.Embedding(target_size, embedding)
        self.encoder = nn.GRU(embedding, hidden, batch_first=True, bidirectional=True)
        self.bridge = FastLinear(2 * hidden, hidden)
        self.key = FastLinear(2 * hidden, hidden)
        self.query = FastLinear(hidden, hidden, bias=False)
        self.energy = nn.Parameter(torch.randn(hidden) * hidden**-0.5)
        # The decoder's gates, apart, so that the words' share is computed for all steps at once.
        self.word_gates = FastLinear(embedding, 3 * hidden)
        self.context_gates = FastLinear(2 * hidden, 3 * hidden, bias=False)
        self.state_gates = FastLinear(hidden, 3 * hidden)
        self.readout = FastLinear(3 * hidden + embedding, embedding)
        self.output = FastLinear(embedding, target_size)
        self._scale = embedding**0.5
        for table in (self.source_embedding, self.target_embedding):
            nn.init.normal_(table.weight, std=0.5 / self._scale)
        if shape.tied:
            self.output.weight = self.target_embedding.weight

    def encode(self, sources: Sequence[Ids]) -> Memory:
        ids, real = pad(sources, self.energy.device)
        embedded = self.dropout(self.source_embedding(ids) * self._scale)
        lengths = [len(source) for source in sources]
        # cuDNN computes a GRU's gradient only in training mode, and this one has no dropout.
        self.encoder.train(torch.is_grad_enabled())
        with torch.autocast("cuda", enabled=False):
            states, last = self.encoder(pack_padded_sequence(embedded, lengths, True, False))
        values = pad_packed_sequence(states, batch_first=True)[0].contiguous()
        state = self.dropout(self.bridge(torch.cat(list(last), 1)).tanh())
        padding = torch.where(real, 0.0, -torch.inf)
        return Memory(values, self.key(values), padding, state, torch.zeros_like(values[:, 0]))

    def embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.target_embedding(tokens) * self._scale)

    def step(self, memory: Memory, word_gates: Tensor) -> Tensor:
        """Advance the memory by one word, whose gates are [B, 3H]; return the attention [B, S]."""
        size = memory.state.shape[1]
        incoming, new = (word_gates + self.context_gates(memory.context)).split([2 * size, size], 1)
        recurrent, old = self.state_gates(memory.state).split([2 * size, size], 1)
        reset, update = (incoming + recurrent).sigmoid().chunk(2, 1)
        proposal = (new + reset * old).tanh()
        memory.state = proposal + update * (memory.state - proposal)
        energies = (memory.keys + self.query(memory.state)[:, None]).tanh() @ self.energy
        attention = (energies + memory.padding).softmax(1)
        memory.context = (attention[:, None] @ memory.values)[:, 0]
        return attention

    def read_out(self, state: Tensor, context: Tensor, embedded: Tensor) -> Tensor:
        return self.dropout(self.readout(torch.cat([state, context, embedded], 1)).tanh())

    def teacher_forced(
        self, memory: Memory, owners: Ids, inputs: Sequence[Ids]
    ) -> tuple[Tensor, Tensor]:
        """Read T given words, sequence by sequence; return readouts [T, E] and attention [T, S]."""
        device = self.energy.device
        # Longest first, so that the rows still running are always a prefix of the batch.
        order = sorted(range(len(inputs)), key=lambda row: -len(inputs[row]))
        steps = [[r for r in order if t < len(inputs[r])] for t in range(len(inputs[order[0]]))]
        places = [(row, position) for position, rows in enumerate(steps) for row in rows]
        embedded = self.embed(torch.tensor([inputs[row][t] for row, t in places], device=device))
        memory = memory.select(torch.tensor([owners[row] for row in order], device=device))
        trace = []
        for gates in self.word_gates(embedded).split([len(rows) for rows in steps]):
            if len(gates) < len(memory.state):
                memory = memory.select(slice(len(gates)))
            attention = self.step(memory, gates)
            trace.append((memory.state, memory.context, attention))
        states, contexts, attentions = (torch.cat(part) for part in zip(*trace, strict=True))
        back = torch.tensor(sorted(range(len(places)), key=places.__getitem__), device=device)
        return self.read_out(states, contexts, embedded)[back], attentions[back]
