"""The accuracy, decoding speed and text of quantized language models, measured without qcc.

As in llama-perplexity, only the second half of each window is scored, so
`llama-perplexity -c 256 --chunks 8 -f eval.txt` scores the same tokens.
"""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import log_softmax
from tokenizers import Tokenizer

from bench.language_workloads import prepare_language_workload
from support.graph_builder import Array, Sample
from support.inference import create_session

WINDOW_COUNT, WINDOW_LENGTH = 8, 256
FIRST_SCORED_INDEX = WINDOW_LENGTH // 2
HEAD_SIZE = 64  # of every workload; onnxruntime-genai's graphs leave it symbolic
CONTEXT_LENGTH, TIMED_STEP_COUNT = 32, 25
PROMPT, GENERATED_TOKEN_COUNT = "The old lighthouse keeper opened the door and", 16


@dataclass
class Row:
    workload: str
    flags: str  # {calib} stands for the path of the calibration text
    tool: str = "qcc"

    def build_flags(self) -> list[str]:
        calib = prepare_language_workload(self.workload) / "calib.txt"
        return [flag.format(calib=calib) for flag in self.flags.split()]


# With samples, one thread keeps the CPU time free of the runtime's spin-waiting.
ROWS = {
    **{
        f"{workload}-{name}": row
        for workload in ("smollm2", "gpt2")
        for name, row in {
            "reference": Row(workload, "--mode weights", "reference"),
            "plain": Row(workload, "--bits 4 --plain -D head_bits=8"),
            "4bit": Row(workload, "--bits 4"),
            "synthetic": Row(workload, "--bits 4 --calib synthetic -j1"),
            "text": Row(workload, "--bits 4 --calib {calib} -j1"),
            "budget": Row(workload, "--size-budget 105MB --calib {calib} -j1"),
        }.items()
    },
    "gpt2-merged-dynamic": Row("gpt2-merged", "--mode dynamic"),
    "gpt2-merged-8bit": Row("gpt2-merged", "--bits 8"),
    "gpt2-merged-4bit": Row("gpt2-merged", "--bits 4"),
    "gpt2-merged-4bit-f16": Row("gpt2-merged", "--bits 4 --float-type f16"),
    "gpt2-merged-fp16": Row("gpt2-merged", "--mode fp16"),
}


@dataclass
class Score:
    kl_divergence: float  # from the float model, in nats per token
    kl_standard_error: float
    perplexity: float
    top1_agreement: float


class Decoder:
    """A single-threaded session of a causal language model with a key-value cache."""

    def __init__(self, model: Path) -> None:
        self.session = create_session(model)
        self.input_names = [item.name for item in self.session.get_inputs()]
        self.empty_cache = {
            item.name: np.zeros((1, item.shape[1], 0, HEAD_SIZE), np.float32)
            for item in self.session.get_inputs()
            if item.name.startswith("past")
        }

    def run(self, tokens: Sequence[int], cache: Sample | None = None) -> tuple[Array, Sample]:
        """Returns the logits for each of `tokens`, and the cache that includes them."""
        cache = cache or self.empty_cache
        past_length = next(iter(cache.values())).shape[2]
        inputs = cache | {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, past_length + len(tokens)), np.int64),
            "use_cache": np.array([past_length > 0]),
        }
        logits, *presents = self.session.run(
            None, {name: inputs[name] for name in self.input_names}
        )
        return logits[0], dict(zip(cache, presents, strict=True))

    def compute_log_probabilities(self, window: Array) -> Array:
        logits, _ = self.run(window.tolist())
        return np.asarray(log_softmax(logits[FIRST_SCORED_INDEX:-1], -1))


class Evaluator:
    """Compares models with the float model of one workload."""

    def __init__(self, workload: str) -> None:
        directory = prepare_language_workload(workload)
        self.float_model = directory / "float/model.onnx"
        self.float_decoder = Decoder(self.float_model)
        self.tokenizer = Tokenizer.from_file(str(directory / "float/tokenizer.json")).compile()
        tokens = self.tokenize_text((directory / "eval.txt").read_text())
        self.windows = np.reshape(tokens[: WINDOW_COUNT * WINDOW_LENGTH], (WINDOW_COUNT, -1))
        expected_path = directory / "float_log_probabilities.npy"
        if not expected_path.exists():
            compute = self.float_decoder.compute_log_probabilities
            np.save(expected_path, [compute(window) for window in self.windows])
        self.expected = np.load(expected_path, mmap_mode="r")

    def tokenize_text(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def compute_losses(self, window: Array, log_probabilities: Array) -> Array:
        next_tokens = window[FIRST_SCORED_INDEX + 1 :]
        return -log_probabilities[np.arange(len(next_tokens)), next_tokens]

    def compute_float_perplexity(self) -> float:
        return float(np.exp(np.mean(list(map(self.compute_losses, self.windows, self.expected)))))

    def compute_score(self, decoder: Decoder) -> Score:
        losses, divergences, top1_matches = [], [], []
        for window, expected in zip(self.windows, self.expected, strict=True):
            actual = decoder.compute_log_probabilities(window)
            losses.append(self.compute_losses(window, actual))
            divergences.append((np.exp(expected) * (expected - actual)).sum(-1))
            top1_matches.append(expected.argmax(-1) == actual.argmax(-1))
        return Score(
            kl_divergence=float(np.mean(divergences)),
            kl_standard_error=float(np.std(divergences) / np.sqrt(np.size(divergences))),
            perplexity=float(np.exp(np.mean(losses))),
            top1_agreement=float(np.mean(top1_matches)),
        )

    def measure_step_seconds(self, decoders: Sequence[Decoder]) -> list[float]:
        """Returns the median CPU time of a one-token step for each decoder. They run in turn."""
        *context, token = self.windows[0, : CONTEXT_LENGTH + 1]
        _, cache = self.float_decoder.run(context)
        durations: list[list[float]] = [[] for _ in decoders]
        for _ in range(TIMED_STEP_COUNT):
            for decoder, seconds in zip(decoders, durations, strict=True):
                start = time.thread_time()
                decoder.run([token], cache)
                seconds.append(time.thread_time() - start)
        return [statistics.median(seconds) for seconds in durations]

    def generate_text(self, decoder: Decoder) -> str:
        """Returns the greedy continuation of PROMPT."""
        tokens, cache, generated = self.tokenize_text(PROMPT), None, []
        for _ in range(GENERATED_TOKEN_COUNT):
            logits, cache = decoder.run(tokens, cache)
            tokens = [int(logits[-1].argmax())]
            generated += tokens
        return " ".join(self.tokenizer.decode(generated).split())
