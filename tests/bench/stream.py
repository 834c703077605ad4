"""The voice detector on ten seconds of speech, with each model carrying its own state."""

from pathlib import Path

import numpy as np

from bench.speech import SAMPLE_RATE
from bench.trained import draw_phrase, synthesize_speech
from support.graph_builder import Array
from support.inference import compute_sqnr, create_session

ROW = "vad-stream"
HOP, CONTEXT, SECONDS = 512, 64, 10


def compute_speech_probabilities(model: Path, audio: Array) -> Array:
    session, state, probabilities = create_session(model), np.zeros((2, 1, 128), np.float32), []
    for start in range(0, len(audio) - HOP - CONTEXT, HOP):
        frame = audio[None, start : start + CONTEXT + HOP].astype(np.float32)
        probability, state = session.run(
            None, {"input": frame, "state": state, "sr": np.array(SAMPLE_RATE)}
        )
        probabilities.append(probability)
    return np.concatenate(probabilities)


def measure_stateful_sqnr(original: Path, quantized: Path) -> float:
    """The audio alternates between phrases and silence."""
    rng = np.random.default_rng(2)
    parts = [
        part
        for _ in range(8)
        for part in (synthesize_speech(draw_phrase(rng, 5)), np.zeros(SAMPLE_RATE // 2))
    ]
    audio = np.concatenate(parts)[: SECONDS * SAMPLE_RATE]
    audio += rng.normal(0, 0.003, len(audio))
    return compute_sqnr(
        compute_speech_probabilities(original, audio),
        compute_speech_probabilities(quantized, audio),
    )
