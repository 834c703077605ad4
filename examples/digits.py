"""Trains, feeds and scores digits.onnx, a small classifier of handwritten digits.

    python examples/digits.py train examples/digits.onnx
    python examples/digits.py samples DIRECTORY    writes calib.npz and eval.npz
    python examples/digits.py score FLOAT.onnx QUANTIZED.onnx...

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository), in the copy that comes with scikit-learn: 1,797 images of 8 by 8 pixels.

The network reads each pair of neighbouring pixels as a token, and so uses many kinds of operator:

    Gather -> Conv, Relu -> Pad -> Conv, Relu -> Split -> Where -> MatMul
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper, numpy_helper, parser
from sklearn.datasets import load_digits

Array = NDArray[Any]
Weights = dict[str, Array]

LEVELS = 17  # of grey
ROWS, COLUMNS = 8, 4  # of tokens
WIDTH = 32  # channels
CLASSES = 10
TRAINING_IMAGES, CALIBRATION_IMAGES = 1300, 256
EPOCHS, BATCH, LEARNING_RATE = 30, 50, 0.003

GRAPH = f"""
<ir_version: 8, opset_import: ["": 17]>
digits (int64[batch, {ROWS}, {COLUMNS}] pairs) => (float[batch, {CLASSES}] logits)
<int64[8] border = {{0, 0, 1, 1, 0, 0, 1, 1}}, int64[1] channel_axis = {{1}}, int64 no_ink = {{0}},
 int64[2] flat_shape = {{0, -1}}>
{{
    embedded = Gather(table, pairs)
    image = Transpose<perm = [0, 3, 1, 2]>(embedded)
    conv1 = Conv<pads = [1, 1, 1, 1]>(image, kernel1, bias1)
    strokes = Relu(conv1)
    padded = Pad(strokes, border)
    conv2 = Conv(padded, kernel2, bias2)
    shapes = Relu(conv2)
    if_inked, if_blank = Split<axis = 1>(shapes)
    cells = Unsqueeze(pairs, channel_axis)
    inked = Greater(cells, no_ink)
    chosen = Where(inked, if_inked, if_blank)
    features = Reshape(chosen, flat_shape)
    logits = MatMul(features, classes)
}}
"""


def load_dataset(training: bool) -> tuple[Array, Array]:
    """Returns the tokens and labels of the training set or of the test set."""
    digits = load_digits()
    pixels = digits.images.astype(np.int64)
    pairs = pixels[:, :, 0::2] * LEVELS + pixels[:, :, 1::2]
    part = slice(TRAINING_IMAGES) if training else slice(TRAINING_IMAGES, None)
    return pairs[part], digits.target[part]


# Training. Activations have their channels last.


def extract_patches(x: Array) -> Array:
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return sliding_window_view(padded, (3, 3), (1, 2)).reshape(*x.shape[:3], -1)


def convolve(x: Array, kernel: Array) -> Array:
    return np.tensordot(extract_patches(x), kernel.reshape(len(kernel), -1), (3, 1))


def apply_conv_relu(x: Array, weights: Weights, layer: int) -> tuple[Array, Callable[..., Array]]:
    """Returns the output, and a function that backpropagates its gradient."""
    kernel = weights[f"kernel{layer}"]
    y = np.maximum(convolve(x, kernel) + weights[f"bias{layer}"], 0)

    def backward(dy: Array, gradients: Weights) -> Array:
        dy = dy * (y > 0)
        by_patch = np.tensordot(dy, extract_patches(x), ((0, 1, 2), (0, 1, 2)))
        gradients[f"kernel{layer}"] = by_patch.reshape(kernel.shape)
        gradients[f"bias{layer}"] = dy.sum((0, 1, 2))
        return convolve(dy, kernel[:, :, ::-1, ::-1].swapaxes(0, 1))

    return y, backward


def compute_gradients(weights: Weights, pairs: Array, labels: Array) -> Weights:
    strokes, backward1 = apply_conv_relu(weights["table"][pairs], weights, 1)
    shapes, backward2 = apply_conv_relu(strokes, weights, 2)
    inked = pairs[..., None] > 0
    chosen = np.where(inked, shapes[..., :WIDTH], shapes[..., WIDTH:])
    features = chosen.transpose(0, 3, 1, 2).reshape(len(pairs), -1)
    logits = features @ weights["classes"]

    exponentials = np.exp(logits - logits.max(1, keepdims=True))
    d_logits = (
        exponentials / exponentials.sum(1, keepdims=True)
        - np.eye(CLASSES, dtype=np.float32)[labels]
    )
    gradients = {"classes": features.T @ d_logits, "table": np.zeros_like(weights["table"])}
    d_features = d_logits @ weights["classes"].T
    d_chosen = d_features.reshape(-1, WIDTH, ROWS, COLUMNS).transpose(0, 2, 3, 1)
    d_shapes = np.concatenate([d_chosen * inked, d_chosen * ~inked], -1)
    np.add.at(gradients["table"], pairs, backward1(backward2(d_shapes, gradients), gradients))
    return gradients


def initialize_weights(rng: np.random.Generator) -> Weights:
    # Similar pixel pairs start with similar embeddings, so that rare pairs generalize.
    greys = np.stack(np.divmod(np.arange(LEVELS**2), LEVELS), 1) / (LEVELS - 1)
    gain = (2 / (9 * WIDTH)) ** 0.5
    weights = {
        "table": greys @ rng.normal(0, 1, (2, WIDTH)),
        "kernel1": rng.normal(0, gain, (WIDTH, WIDTH, 3, 3)),
        "bias1": np.zeros(WIDTH),
        "kernel2": rng.normal(0, gain, (2 * WIDTH, WIDTH, 3, 3)),
        "bias2": np.zeros(2 * WIDTH),
        "classes": rng.normal(0, 0.01, (WIDTH * ROWS * COLUMNS, CLASSES)),
    }
    return {name: values.astype(np.float32) for name, values in weights.items()}


def train_weights() -> Weights:
    """Minimizes the cross-entropy with RMSProp and a linearly decaying learning rate."""
    rng = np.random.default_rng(0)
    pairs, labels = load_dataset(training=True)
    weights = initialize_weights(rng)
    mean_square = {name: np.ones_like(values) for name, values in weights.items()}
    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        for batch in rng.permutation(len(pairs)).reshape(-1, BATCH):
            for name, gradient in compute_gradients(weights, pairs[batch], labels[batch]).items():
                mean_square[name] += 0.01 * (gradient**2 - mean_square[name])
                weights[name] -= rate * gradient / np.sqrt(mean_square[name])
    return weights


# Commands


def save_trained_model(path: Path) -> None:
    model = parser.parse_model(GRAPH)
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(
        numpy_helper.from_array(w, name) for name, w in train_weights().items()
    )
    credit = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak"
    helper.set_model_props(model, {"training data": credit})
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


def save_samples(directory: Path) -> None:
    """Each file stacks its samples, and each sample is a batch of one."""
    directory.mkdir(parents=True, exist_ok=True)
    np.savez(
        directory / "calib.npz", pairs=load_dataset(training=True)[0][:CALIBRATION_IMAGES, None]
    )
    np.savez(directory / "eval.npz", pairs=load_dataset(training=False)[0][:, None])


def print_scores(*paths: Path) -> None:
    """Compares models with the first, on images that it was not trained on."""
    pairs, labels = load_dataset(training=False)
    results = [onnxruntime.InferenceSession(path).run(None, {"pairs": pairs})[0] for path in paths]
    print(
        f"{'model':<28}{'size':>8}{'accuracy':>10}{'SQNR':>10}   on {len(labels)} validation images"
    )
    for path, logits in zip(paths, results, strict=True):
        noise = np.sum((logits - results[0]) ** 2)
        sqnr = f"{10 * np.log10(np.sum(results[0] ** 2) / noise):.1f} dB" if noise else "-"
        accuracy = np.mean(logits.argmax(1) == labels)
        print(f"{path!s:<28}{path.stat().st_size / 1000:>5.0f} KB{accuracy:>10.1%}{sqnr:>10}")


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {
        "train": save_trained_model,
        "samples": save_samples,
        "score": print_scores,
    }
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("command", choices=commands)
    cli.add_argument("paths", nargs="+", type=Path)
    arguments = cli.parse_args()
    commands[arguments.command](*arguments.paths)
