"""Generates random valid models, each a function of its seed.

With `noisy`, it builds the model's *noise model*, which adds noise to every weight and activation.
Extra inputs select the noise draw and set its level, relative to each tensor's maximum magnitude.
Its error predicts the quantization error of the same graph at a given step size.
"""

from typing import Any

import numpy as np
import onnx

from support.graph_builder import BOOL, INT64, Sample
from support.random_graphs.control_flow import add_if, add_loop
from support.random_graphs.elementwise import (
    add_binary_op,
    add_decomposed_activation,
    add_relu_or_clip,
    add_unary_op,
    add_where,
)
from support.random_graphs.inputs import INPUT_KINDS, Preamble
from support.random_graphs.layers import (
    add_attention,
    add_batch_norm,
    add_conv,
    add_conv_transpose,
    add_embedding,
    add_gemm,
    add_matmul,
    add_normalization,
    add_recurrent_layer,
    add_softmax,
)
from support.random_graphs.scope import TABLE_ROWS, ModelContext, Scope, Step
from support.random_graphs.shapes import (
    add_concat,
    add_data_movement,
    add_pad,
    add_pooling,
    add_reduction,
    add_resize,
    add_slicing_op,
)

SAMPLE_COUNT = 4

# The relative frequency of each step. Changing or reordering them changes the graph of every seed.
STEP_WEIGHTS: dict[Step, float] = {
    add_matmul: 6,
    add_gemm: 3,
    add_conv: 7,
    add_conv_transpose: 1,
    add_recurrent_layer: 1,
    add_embedding: 1,
    add_attention: 1,
    add_batch_norm: 0.7,
    add_normalization: 1.5,
    add_softmax: 1,
    add_relu_or_clip: 3,
    add_unary_op: 4,
    add_decomposed_activation: 2,
    add_binary_op: 6,
    add_where: 1,
    add_pooling: 3,
    add_reduction: 1,
    add_data_movement: 4,
    add_concat: 2,
    add_slicing_op: 3,
    add_pad: 1.5,
    add_resize: 1,
    add_if: 1.5,
    add_loop: 1.2,
}


def build_random_model(
    seed: str, dtype: Any = np.float32, noisy: bool = False, input_kind: str = "ordinary"
) -> tuple[onnx.ModelProto, list[Sample]]:
    """Returns a model and its samples. `dtype` and `noisy` do not affect the structure."""
    context = ModelContext(seed, dtype, noisy, STEP_WEIGHTS)
    g = Scope(context)
    shape = g.choose((4, 32), (2, 4, 16), (1, 6, 32), (1, 4, 6, 6), (2, 3, 5, 4), (1, 8, 4, 4))
    g.input("x", ("batch", *shape[1:]) if g.draw_bool() else shape, context.element_type)
    first, encode = INPUT_KINDS[input_kind](Preamble(g, seed, shape))
    g.register_value(first, shape)
    g.input("flag", (), BOOL)
    g.input("ids", (1, 4), INT64)
    for level in ["weight_noise", "value_noise", "fixed_range_noise", "frequency"] * noisy:
        g.input(level, ())

    g.choose(add_conv, add_matmul, add_matmul, add_gemm, add_unary_op)(g, g.values[0])
    last = g.add_random_steps(g.choose(2, 4, 6, 8, 10))
    results = [last, *(context.random.choice(g.values) for _ in range(g.choose(0, 1, 1, 2)))]
    g.finish_graph(
        *results, *(x for x in g.values if x not in results and g.should_become_output(x))
    )
    model = g.build_model(context.opset, ir_version=g.choose(7, 10) if context.opset <= 14 else 11)
    if g.draw_bool(0.3) and not noisy:
        model = onnx.shape_inference.infer_shapes(model)

    samples = [
        {
            **encode(index, context.rng.uniform(-1.7, 1.7, shape).astype(np.float16).astype(dtype)),
            "flag": np.array(index % 2 == 0),
            "ids": context.rng.integers(0, TABLE_ROWS, (1, 4)),
        }
        for index in range(SAMPLE_COUNT)
    ]
    return model, samples
