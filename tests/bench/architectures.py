"""Builds graphs, as an exporter would, for trained weights that are not published as ONNX."""

import onnx

from support.graph_builder import INT64, Array, Graph


def build_resnet18(weights: dict[str, Array]) -> onnx.ModelProto:
    g = Graph()

    def add_weights(layer: str, *parts: str) -> list[str]:
        return [g.const(weights[f"{layer}.{part}"], name=f"{layer}.{part}") for part in parts]

    def add_conv_batch_norm(x: str, conv: str, norm: str, stride: int = 1) -> str:
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = g.op("Conv", x, *add_weights(conv, "weight"), strides=[stride] * 2, pads=[pad] * 4)
        statistics = add_weights(norm, "weight", "bias", "running_mean", "running_var")
        return g.op("BatchNormalization", x, *statistics)

    x = g.op("Relu", add_conv_batch_norm(g.input("x", ("batch", 3, 224, 224)), "conv1", "bn1", 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = g.op("Relu", add_conv_batch_norm(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = add_conv_batch_norm(y, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = add_conv_batch_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = g.op("Relu", g.op("Add", y, x))
    x = g.op("Flatten", g.op("GlobalAveragePool", x))
    g.output(g.op("Gemm", x, *add_weights("fc", "weight", "bias"), transB=1), ("batch", 1000))
    return g.build_model()


def build_distilbert(weights: dict[str, Array]) -> onnx.ModelProto:
    """The graph takes one sentence without padding."""
    g = Graph()
    heads, head_size = 12, 64

    def add_weight(name: str) -> str:
        return g.const(weights[name], name=name)

    def add_linear(x: str, layer: str) -> str:
        product = g.op("MatMul", x, g.const(weights[f"{layer}.weight"].T))
        return g.op("Add", product, add_weight(f"{layer}.bias"))

    def add_layer_norm(x: str, layer: str) -> str:
        parameters = add_weight(f"{layer}.weight"), add_weight(f"{layer}.bias")
        return g.op("LayerNormalization", x, *parameters, epsilon=1e-12)

    def split_heads(x: str, order: list[int]) -> str:
        return g.op("Transpose", g.op("Reshape", x, g.ints([0, 0, heads, head_size])), perm=order)

    def add_attention(x: str, layer: str) -> str:
        q, v = (split_heads(add_linear(x, f"{layer}.{part}_lin"), [0, 2, 1, 3]) for part in "qv")
        k = split_heads(add_linear(x, f"{layer}.k_lin"), [0, 2, 3, 1])
        probabilities = g.op("Softmax", g.op("MatMul", g.op("Div", q, g.const(head_size**0.5)), k))
        context = g.op("Transpose", g.op("MatMul", probabilities, v), perm=[0, 2, 1, 3])
        return add_linear(g.op("Reshape", context, g.ints([0, 0, -1])), f"{layer}.out_lin")

    def add_gelu(x: str) -> str:
        gate = g.op("Add", g.op("Erf", g.op("Div", x, g.const(2**0.5))), g.const(1))
        return g.op("Mul", g.op("Mul", x, gate), g.const(0.5))

    ids, tables = g.input("input_ids", (1, "length"), INT64), "distilbert.embeddings"
    length = g.op("Gather", g.op("Shape", ids), g.ints(1))
    indices = g.op("Range", g.ints(0), length, g.ints(1))
    words = g.op("Gather", add_weight(f"{tables}.word_embeddings.weight"), ids)
    positions = g.op("Gather", add_weight(f"{tables}.position_embeddings.weight"), indices)
    x = add_layer_norm(g.op("Add", words, positions), f"{tables}.LayerNorm")
    for layer in (f"distilbert.transformer.layer.{index}" for index in range(6)):
        x = add_layer_norm(
            g.op("Add", add_attention(x, f"{layer}.attention"), x), f"{layer}.sa_layer_norm"
        )
        hidden = add_linear(add_gelu(add_linear(x, f"{layer}.ffn.lin1")), f"{layer}.ffn.lin2")
        x = add_layer_norm(g.op("Add", hidden, x), f"{layer}.output_layer_norm")
    x = g.op("Relu", add_linear(g.op("Gather", x, g.ints(0), axis=1), "pre_classifier"))
    g.output(add_linear(x, "classifier"), (1, 2))
    return g.build_model()
