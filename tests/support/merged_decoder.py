"""A merged GPT-2 decoder: an If selects the first step or a step with a key-value cache."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from support.graph_builder import BOOL, FLOAT, INT64, Array, Graph
from support.inference import create_session

HEAD_WIDTH = 64
Weights = dict[str, Array]  # named as in the published checkpoint


def list_cache_names(weights: Weights) -> list[str]:
    layers = sum(name.endswith("ln_1.weight") for name in weights)
    return [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


def declare_outputs(g: Graph, names: Sequence[str], weights: Weights) -> None:
    vocabulary_size, width = weights["wte.weight"].shape
    g.output(names[0], (1, "tokens", vocabulary_size))
    for name in names[1:]:
        g.output(name, (1, width // HEAD_WIDTH, "total", HEAD_WIDTH))


def build_branch(weights: Weights, has_past: bool) -> onnx.GraphProto:
    """The branch reads the weights and the inputs from the outer graph."""
    g = Graph("cached/" if has_past else "first/")
    width = weights["wte.weight"].shape[1]
    presents = []

    def add_dimension(x: str, axis: int) -> str:
        return g.op("Gather", g.op("Shape", x), g.ints(axis))

    def add_layer_norm(x: str, name: str) -> str:
        centered = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
        variance = g.op("ReduceMean", g.op("Pow", centered, g.const(2)), axes=[-1])
        normalized = g.op("Div", centered, g.op("Sqrt", g.op("Add", variance, g.const(1e-5))))
        return g.op("Add", g.op("Mul", normalized, f"{name}.weight"), f"{name}.bias")

    def add_linear(x: str, name: str) -> str:
        inputs, outputs = weights[f"{name}.weight"].shape
        rows = g.op("Reshape", x, g.ints([-1, inputs]))
        product = g.op("Gemm", rows, f"{name}.weight", f"{name}.bias")
        return g.op("Reshape", product, g.ints([1, -1, outputs]))

    def add_heads(packed: str, index: int, past: str = "") -> str:
        bounds = g.ints([index * width]), g.ints([(index + 1) * width]), g.ints([2])
        split = g.op("Reshape", g.op("Slice", packed, *bounds), g.ints([0, 0, -1, HEAD_WIDTH]))
        new = g.op("Transpose", split, perm=[0, 2, 1, 3])
        return g.op("Concat", past, new, axis=2) if past and has_past else new

    def add_attention(x: str, layer: int, visible: str) -> str:
        packed = add_linear(x, f"h.{layer}.attn.c_attn")
        key, value = (
            add_heads(packed, 1, f"past.{layer}.key"),
            add_heads(packed, 2, f"past.{layer}.value"),
        )
        presents.extend([key, value])
        scores = g.op("MatMul", add_heads(packed, 0), g.op("Transpose", key, perm=[0, 1, 3, 2]))
        scores = g.op("Mul", scores, g.const(HEAD_WIDTH**-0.5))
        probabilities = g.op("Softmax", g.op("Where", visible, scores, g.const(np.finfo("f").min)))
        context = g.op("Transpose", g.op("MatMul", probabilities, value), perm=[0, 2, 1, 3])
        return add_linear(context, f"h.{layer}.attn.c_proj")

    def add_gelu(x: str) -> str:
        cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, g.const(3)), g.const(0.044715)))
        gate = g.op("Tanh", g.op("Mul", cubic, g.const((2 / np.pi) ** 0.5)))
        return g.op("Mul", g.op("Mul", x, g.const(0.5)), g.op("Add", gate, g.const(1)))

    start = add_dimension("past.0.key", 2) if has_past else g.ints(0)
    end = g.op("Add", start, add_dimension("input_ids", 1))
    positions, key_positions = (
        g.op("Range", first, end, g.ints(1)) for first in (start, g.ints(0))
    )
    visible = g.op("LessOrEqual", key_positions, g.op("Unsqueeze", positions, g.ints([1])))
    embeddings = g.op("Gather", "wte.weight", "input_ids")
    x = g.op("Add", embeddings, g.op("Gather", "wpe.weight", positions))
    for layer in range(len(list_cache_names(weights)) // 2):
        x = g.op("Add", x, add_attention(add_layer_norm(x, f"h.{layer}.ln_1"), layer, visible))
        intermediate = add_linear(add_layer_norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
        x = g.op("Add", x, add_linear(add_gelu(intermediate), f"h.{layer}.mlp.c_proj"))
    logits = g.op("MatMul", add_layer_norm(x, "ln_f"), g.op("Transpose", "wte.weight", perm=[1, 0]))
    declare_outputs(g, [logits, *presents], weights)
    return g.build_graph()


def declare_inputs(weights: Weights) -> Graph:
    """Returns a graph with the weights, the tokens and the cache."""
    g = Graph()
    for name, weight in weights.items():
        g.const(weight, name=name)
    g.input("input_ids", (1, "tokens"), INT64)
    heads = weights["wte.weight"].shape[1] // HEAD_WIDTH
    for name in list_cache_names(weights):
        g.input(f"past.{name}", (1, heads, "past", HEAD_WIDTH), FLOAT)
    return g


def list_output_names(weights: Weights) -> list[str]:
    return ["logits", *(f"present.{name}" for name in list_cache_names(weights))]


def build_unmerged_decoder(weights: Weights) -> onnx.ModelProto:
    """Has only the branch with a cache, which is empty in the first step."""
    g, outputs = declare_inputs(weights), list_output_names(weights)
    branch = build_branch(weights, True)
    g.nodes += branch.node
    g.initializers += branch.initializer
    for source, name in zip(branch.output, outputs, strict=True):
        g.op("Identity", source.name, out=name)
    declare_outputs(g, outputs, weights)
    return g.build_model()


def build_merged_decoder(weights: Weights) -> onnx.ModelProto:
    g, outputs = declare_inputs(weights), list_output_names(weights)
    branches = {
        "then_branch": build_branch(weights, True),
        "else_branch": build_branch(weights, False),
    }
    g.nodes.append(
        onnx.helper.make_node("If", [g.input("use_cache", (1,), BOOL)], outputs, **branches)
    )
    declare_outputs(g, outputs, weights)
    return g.build_model()


def create_random_weights(layers: int, width: int, vocabulary_size: int, positions: int) -> Weights:
    g = Graph()
    weights = {
        "wte.weight": g.random(vocabulary_size, width),
        "wpe.weight": g.random(positions, width),
    }
    sizes = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for layer in range(layers):
        for name, (rows, columns) in sizes.items():
            weights[f"h.{layer}.{name}.weight"] = g.random(rows * width, columns * width, std=0.05)
            weights[f"h.{layer}.{name}.bias"] = g.random(columns * width)
    for name in ["ln_f", *(f"h.{layer}.ln_{half}" for layer in range(layers) for half in (1, 2))]:
        weights |= {f"{name}.weight": 1 + g.random(width), f"{name}.bias": g.random(width)}
    return weights


class Decoder:
    """Runs a decoder, and feeds its cache outputs back as inputs."""

    def __init__(self, model: Path) -> None:
        self.session = create_session(model)
        pasts = [item for item in self.session.get_inputs() if item.name.startswith("past.")]
        self.empty_cache = {
            past.name: np.zeros((1, past.shape[1], 0, HEAD_WIDTH), "f") for past in pasts
        }
        self.cache = self.empty_cache

    def decode_step(self, tokens: Sequence[int]) -> Array:
        """Returns the logits of the next token."""
        feed = {
            "input_ids": np.array([tokens]),
            "use_cache": np.array([self.cache is not self.empty_cache]),
        }
        logits, *presents = self.session.run(None, feed | self.cache)
        self.cache = dict(zip(self.cache, presents, strict=True))
        return np.asarray(logits[0, -1])

    def compute_logits(self, prompt: Sequence[int], text: Sequence[int]) -> Array:
        """Returns the logits for each token of `text`, with teacher forcing."""
        self.cache = self.empty_cache
        return np.stack(
            [self.decode_step(prompt), *(self.decode_step([token]) for token in text[:-1])]
        )

    def generate_tokens(self, prompt: Sequence[int], count: int) -> list[int]:
        self.cache = self.empty_cache
        text = [int(self.decode_step(prompt).argmax())]
        while len(text) < count:
            text.append(int(self.decode_step(text[-1:]).argmax()))
        return text
