"""Sentences, and synthetic speech for them."""

import io
import subprocess
import wave

import numpy as np
from scipy.signal import resample_poly

from support.graph_builder import Array

WHISPER = "openai/whisper-tiny"
SAMPLE_RATE = 16000  # in Hz
SENTENCES = {
    "calib": [
        "The weather will be cold and windy tomorrow morning.",
        "Please send me the report before the meeting starts.",
        "She bought three apples and a bottle of water.",
        "How far is it to the nearest train station?",
        "The company announced a new product last week.",
        "I would like to book a table for two people.",
        "Music can change the way we feel about the world.",
        "Turn left at the next corner, and then go straight.",
        "Our children are playing football in the garden.",
        "Scientists have discovered water on another planet.",
        "Thank you very much.",
        "He did not understand why the computer stopped working.",
    ],
    "eval": [
        "The quick brown fox jumps over the lazy dog.",
        "What time does the library open on Sunday?",
        "My brother works at a hospital in the city.",
        "Remember to close the window when you leave.",
        "The president will speak to the nation tonight.",
        "We walked along the river until it was dark.",
        "This is the best book that I have ever read.",
        "Good morning, and welcome to the evening news.",
    ],
}


def synthesize_sentence(sentence: str, voice: str = "en-us") -> Array:
    """Returns speech at SAMPLE_RATE, in [-1, 1], at a rate that a recognizer can transcribe."""
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", "145"]
    with wave.open(io.BytesIO(subprocess.check_output(command, input=sentence.encode()))) as clip:
        audio = np.frombuffer(clip.readframes(1 << 20), np.int16) / 32768
        return np.asarray(resample_poly(audio, SAMPLE_RATE, clip.getframerate()), np.float32)
