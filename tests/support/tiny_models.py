"""Random Hugging Face models over a handful of tokens, small enough to enumerate."""

import itertools
import json
from dataclasses import replace

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import cfl
from cfl.learners.recipes import TrainingOptions
from cfl.learners.starting import learning_reranker
from cfl.policies.backends.gru.model import PRESETS
from cfl.policies.backends.gru.network import Gru
from cfl.policies.backends.gru.vocabulary import SPECIAL, Words
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.policies.prompts import Decoding
from cfl.storage.folder import Folder

END, UNKNOWN = 0, 1
VOCABULARY = ["</s>", "<unk>", "a", "b", "c", "<pad>"]
PAD = len(VOCABULARY) - 1
KINDS = ("t5", "marian", "llama", "gpt2")


def _tokenizer(seq2seq):
    core = Tokenizer(models.WordLevel({t: i for i, t in enumerate(VOCABULARY)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if seq2seq:
        core.post_processor = processors.TemplateProcessing(
            "$A </s>", special_tokens=[("</s>", END)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", unk_token="<unk>", pad_token="<pad>"
    )


def _model(kind):
    shared = {"vocab_size": len(VOCABULARY), "eos_token_id": END, "pad_token_id": PAD}
    if kind == "t5":
        config = transformers.T5Config(
            d_model=16,
            d_kv=8,
            d_ff=32,
            num_layers=2,
            num_heads=2,
            decoder_start_token_id=PAD,
            **shared,
        )
        return transformers.T5ForConditionalGeneration(config)
    if kind == "marian":
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
        sizes = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()}
        config = transformers.MarianConfig(
            d_model=16,
            init_std=0.3,
            max_position_embeddings=64,
            decoder_start_token_id=PAD,
            **sizes,
            **shared,
        )
        model = transformers.MarianMTModel(config)
        model.final_logits_bias.normal_(std=0.3)
        # As in the published models, decoding starts from a zero embedding.
        model.get_input_embeddings().weight.data[PAD] = 0
        model.generation_config.bad_words_ids = [[PAD]]
        return model
    shared |= {"bos_token_id": END, "initializer_range": 0.2}
    if kind == "gpt2":
        config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, n_positions=64, **shared)
        return transformers.GPT2LMHeadModel(config)
    config = transformers.LlamaConfig(
        hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2, **shared
    )
    return transformers.LlamaForCausalLM(config)


def save_tiny_model(kind, folder, **generation):
    torch.manual_seed(0)
    model = _model(kind)
    model.save_pretrained(folder)
    tokenizer = _tokenizer(model.config.is_encoder_decoder)
    if kind == "llama":
        tokenizer.chat_template = "c {{ messages[0].content }}{{ ' c c' if add_generation_prompt }}"
    tokenizer.save_pretrained(folder)
    settings = folder / "generation_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | generation))
    return folder


def save_tiny_gru(folder):
    torch.manual_seed(0)
    words = Words(json.dumps([*SPECIAL, " a", " b", " c", " d"]).encode())
    shape = replace(PRESETS["paper"], hidden_size=8, embedding_size=8)
    network = Gru(shape, words, words, {}, torch.device("cpu"))
    Policy(NeuralDecoder(network, Decoding())).save(Folder(folder))
    return folder


SHORT = 3


def tiny_policy(folder, device="cpu", **decoding):
    """Every weight trainable, and outputs short enough to list them all."""
    policy = cfl.load_policy(folder, device).decoder
    policy.decoding = replace(
        policy.decoding, **{"max_length": SHORT, "engine": "torch"} | decoding
    )
    policy.network.unfreeze(0)
    return policy


def reranker(inputs, alpha=1.0):
    """A policy over the inputs' own lists, with every weight 0."""
    return learning_reranker(Policy(), inputs, TrainingOptions(), alpha)[0]


def all_outputs(policy):
    end = policy.network.end_ids[0]
    words = [token for token in range(len(VOCABULARY)) if token != end]
    bodies = (body for n in range(policy.max_length) for body in itertools.product(words, repeat=n))
    return [cfl.Output("", token_ids=[*body, end]) for body in bodies]


def gradient(policy, value):
    parts = torch.autograd.grad(
        value, policy.parameters(), retain_graph=True, materialize_grads=True
    )
    return torch.cat([part.flatten() for part in parts])


def stored_gradient(policy):
    """Take the gradient out of the parameters."""
    parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in policy.parameters()]
    for parameter in policy.parameters():
        parameter.grad = None
    return torch.cat([part.flatten() for part in parts])


# An online run that moves a tiny network far from its start.
FORGETFUL = {"max_length": 4, "candidates": 1, "temperature": 1.0, "held_out": 0}
FORGETFUL |= {"steps": 40, "learning_rate": 0.01, "batch_size": 16}


def log_prob_change(start, learned, source, output=None):
    """Of that output, or else of the start's best."""
    first, asked = tiny_policy(start, max_length=4, candidates=1), [cfl.Input(source)]
    outputs = [cfl.Output(output or Policy(first).best(asked)[0])]
    now = cfl.load_policy(learned, "cpu").log_prob(asked, outputs)
    return (now - first.log_prob(asked, outputs)).item()


def weights(model):
    policy = cfl.load_policy(model, "cpu").trainable
    tensors = policy.parameters() or policy.network.module.parameters()
    return torch.cat([tensor.flatten() for tensor in tensors]).detach()


DECODING = {"max_length": 3, "candidates": 4, "engine": "torch"}


QUICKLY = {"learning_rate": 0.02, "steps": 20}


def chance_of_reference(policy):
    loaded = cfl.load_policy(policy, "cpu")
    return loaded.log_prob([cfl.Input("b c a")], [cfl.Output("a a")]).exp().item()
