"""Writes the models of docs/rule-examples.md, and samples for each, to the current directory."""

import numpy as np
import onnx
import onnx.parser

CLASSIFIER = """<ir_version: 8, opset_import: ["": 17]>
classifier (float[batch, 3, 16, 16] image) => (float[batch, 10] logits, int64[batch] label)
    <int64[1] one = {1}> {
    first = Conv(image, w1)
    gate = Sigmoid(first)
    activated = Mul(first, gate)
    second = Conv(activated, w2)
    pooled = GlobalAveragePool(second)
    features = Flatten(pooled)
    logits = MatMul(features, head)
    top_logit, top_index = TopK <axis = 1> (logits, one)
    label = Squeeze(top_index, one)
}"""

BLOCK = """<ir_version: 8, opset_import: ["": 17]>
block (float[1, 8, 64] x, int64[1, 1, 8] mask) => (float[1, 8, 64] y, float[1, 1, 8] bias)
    <float one = {1.0}, float fill = {-1e30}> {
    kept = Cast <to = 1> (mask)
    dropped = Sub(one, kept)
    bias = Mul(dropped, fill)
    q = MatMul(x, query)
    k = MatMul(x, key)
    v = MatMul(x, value)
    transposed = Transpose <perm = [0, 2, 1]> (k)
    scores = MatMul(q, transposed)
    masked = Add(scores, bias)
    weights = Softmax(masked)
    context = MatMul(weights, v)
    sum = Add(x, context)
    normalized = LayerNormalization(sum, gamma, beta)
    projected = MatMul(normalized, output)
    y = Add(sum, projected)
}"""

BRANCHES = """<ir_version: 8, opset_import: ["": 17]>
branches (float[1, 64] x, bool use_cache) => (float[1, 64] y) {
    y = If(use_cache) <
        then_branch = cached () => (float[1, 64] a) { a = MatMul(x, w1) },
        else_branch = uncached () => (float[1, 64] b) { b = MatMul(x, w2) }>
}"""

rng = np.random.default_rng(0)


def draw_uniform(*shape: int) -> np.typing.NDArray[np.float32]:
    return rng.uniform(-1, 1, shape).astype(np.float32)


def save_model(text: str, **weight_shapes: tuple[int, ...]) -> None:
    model = onnx.parser.parse_model(text)
    for name, shape in weight_shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(draw_uniform(*shape) / 5, name))
    onnx.save(model, f"{model.graph.name}.onnx")


SQUARE = (64, 64)
save_model(CLASSIFIER, w1=(32, 3, 3, 3), w2=(32, 32, 3, 3), head=(32, 10))
save_model(BLOCK, query=SQUARE, key=SQUARE, value=SQUARE, output=SQUARE, gamma=(64,), beta=(64,))
save_model(BRANCHES, w1=SQUARE, w2=SQUARE)
np.savez("classifier.npz", image=draw_uniform(32, 1, 3, 16, 16))
np.savez("block.npz", x=draw_uniform(32, 1, 8, 64), mask=np.tile([1] * 6 + [0] * 2, (32, 1, 1, 1)))
