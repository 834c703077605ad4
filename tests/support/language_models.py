"""Tiny models that read tokens, with the interfaces of common exporters, and their tokenizer."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from support.graph_builder import INT64, Graph, Shape

VOCABULARY_SIZE, WIDTH, HEAD_COUNT, HEAD_SIZE, MAX_POSITIONS = 96, 32, 2, 16, 256
UNKNOWN_ID, START_ID, END_ID, PADDING_ID, FIRST_WORD_ID = range(5)


def format_words(ids: Sequence[int]) -> str:
    return " ".join(f"w{token_id}" for token_id in ids)


def draw_word_ids(count: int, seed: int = 0) -> list[int]:
    ids = np.random.default_rng(seed).integers(FIRST_WORD_ID, VOCABULARY_SIZE, count)
    return [int(token_id) for token_id in ids]


def write_tokenizer(directory: Path, adds_special_tokens: bool = False) -> Path:
    """A WordPiece tokenizer that maps the word wN to the id N."""
    words = ["[UNK]", "[CLS]", "[SEP]", "[PAD]"]
    words += [f"w{token_id}" for token_id in range(FIRST_WORD_ID, VOCABULARY_SIZE)]
    processor = {"type": "BertProcessing", "cls": ["[CLS]", START_ID], "sep": ["[SEP]", END_ID]}
    definition: dict[str, object] = {
        "version": "1.0",
        "added_tokens": [],
        "padding": {
            "strategy": {"Fixed": 128},
            "direction": "Right",
            "pad_id": PADDING_ID,
            "pad_type_id": 0,
            "pad_token": "[PAD]",
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": processor if adds_special_tokens else None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: token_id for token_id, word in enumerate(words)},
        },
    }
    path = directory / "tokenizer.json"
    path.write_text(json.dumps(definition))
    return path


def add_embedding(g: Graph, name: str, shape: Shape, row_count: int) -> str:
    return g.op("Gather", g.const(g.random(row_count, WIDTH, std=1)), g.input(name, shape, INT64))


def add_logits(g: Graph, hidden: str, shape: Shape) -> None:
    g.output(g.linear(hidden, WIDTH, VOCABULARY_SIZE, out="logits"), (*shape, VOCABULARY_SIZE))


def add_attention(g: Graph, query: str, keys: str, values: str, visible: str) -> str:
    """The operands have the axes [batch, head, position, feature]."""
    scores = g.op("MatMul", query, g.op("Transpose", keys, perm=[0, 1, 3, 2]))
    scores = g.op("Where", visible, g.op("Mul", scores, g.const(HEAD_SIZE**-0.5)), g.const(-1e9))
    context = g.op("Transpose", g.op("MatMul", g.op("Softmax", scores), values), perm=[0, 2, 1, 3])
    return g.op("Reshape", context, g.ints([0, 0, WIDTH]))


def add_heads(g: Graph, x: str) -> str:
    split = g.op("Reshape", g.linear(x, WIDTH, WIDTH), g.ints([0, 0, HEAD_COUNT, HEAD_SIZE]))
    return g.op("Transpose", split, perm=[0, 2, 1, 3])


def add_padding_mask(g: Graph, shape: Shape) -> str:
    mask = g.op("Cast", g.input("attention_mask", shape, INT64), to=onnx.TensorProto.BOOL)
    return g.op("Unsqueeze", mask, g.ints([1, 2]))


def build_encoder(shape: Shape = ("batch", "length"), has_logits: bool = False) -> onnx.ModelProto:
    """Like BERT; with `has_logits`, a masked language model."""
    g = Graph()
    x = g.op(
        "Add",
        add_embedding(g, "input_ids", shape, VOCABULARY_SIZE),
        add_embedding(g, "token_type_ids", shape, 2),
    )
    query, keys, values = (add_heads(g, x) for _ in range(3))
    x = g.op("Add", x, add_attention(g, query, keys, values, add_padding_mask(g, shape)))
    if has_logits:
        add_logits(g, x, shape)
    else:
        g.output(g.linear(x, WIDTH, WIDTH, out="last_hidden_state"), (*shape, WIDTH))
    return g.build_model()


def build_decoder(shape: Shape = ("batch", "length"), has_cache: bool = True) -> onnx.ModelProto:
    """A decomposed decoder, as Optimum exports it."""
    g = Graph()
    x = g.op(
        "Add",
        add_embedding(g, "input_ids", shape, VOCABULARY_SIZE),
        add_embedding(g, "position_ids", shape, MAX_POSITIONS),
    )
    query, *operands = (add_heads(g, x) for _ in range(3))
    for index, name in enumerate(("key", "value") if has_cache else ()):
        past = g.input(f"past_key_values.0.{name}", (shape[0], HEAD_COUNT, "past", "head_size"))
        operands[index] = g.op("Concat", past, operands[index], axis=2, out=f"present.0.{name}")
    unpadded = add_padding_mask(g, (shape[0], "total") if has_cache else shape)
    total = g.op("Gather", g.op("Shape", "attention_mask"), g.ints(1))
    causal = g.op(
        "LessOrEqual",
        g.op("Range", g.ints(0), total, g.ints(1)),
        g.op("Unsqueeze", "position_ids", g.ints([1, 3])),
    )
    keys, values = operands
    context = add_attention(g, query, keys, values, g.op("And", unpadded, causal))
    add_logits(g, g.op("Add", x, context), shape)
    for name in operands if has_cache else ():
        g.output(name, (shape[0], HEAD_COUNT, "total", "head_size"))
    return g.build_model()


def build_fused_decoder(layer_count: int = 2) -> onnx.ModelProto:
    """A decoder with GroupQueryAttention and a symbolic head size, as onnxruntime-genai builds."""
    g = Graph()
    shape = ("batch", "length")
    x = add_embedding(g, "input_ids", shape, VOCABULARY_SIZE)
    mask = g.input("attention_mask", ("batch", "total"), INT64)
    last_indices = g.op("Sub", g.op("ReduceSum", mask, g.ints([1]), keepdims=0), g.ints(1))
    total = g.op("Gather", g.op("Shape", mask), g.ints(1))
    lengths = [g.op("Cast", value, to=onnx.TensorProto.INT32) for value in (last_indices, total)]
    presents = []
    for layer in range(layer_count):
        names = [f"{layer}.key", f"{layer}.value"]
        pasts = [g.input(f"past_key_values.{name}", ("batch", 1, "past", "size")) for name in names]
        presents += [f"present.{name}" for name in names]
        packed = g.op("MatMul", x, g.matrix(WIDTH, (HEAD_COUNT + 2) * HEAD_SIZE))
        g.nodes.append(
            helper.make_node(
                "GroupQueryAttention",
                [packed, "", "", *pasts, *lengths],
                [f"context{layer}", *presents[-2:]],
                domain="com.microsoft",
                num_heads=HEAD_COUNT,
                kv_num_heads=1,
            )
        )
        x = g.op("Add", x, g.linear(f"context{layer}", WIDTH, WIDTH))
    add_logits(g, x, shape)
    for name in presents:
        g.output(name, ("batch", 1, "total", "size"))
    return g.build_model(domain="com.microsoft")
