"""Prints the word error rate of each Whisper encoder, one per line, with the float decoder."""

import argparse
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from bench.speech import SAMPLE_RATE, SENTENCES, WHISPER, synthesize_sentence
from support.graph_builder import Array
from support.inference import create_session

VOICES = "en-us", "en-gb"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MAX_TOKEN_COUNT = 32  # ends a transcript that repeats indefinitely


class GreedyDecoder:
    def __init__(self) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(WHISPER)
        self.model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER).eval()

    def decode_text(self, hidden_states: Array) -> str:
        encoder_outputs, cache = (torch.from_numpy(hidden_states),), None
        input_ids, tokens = self.tokenizer.convert_tokens_to_ids(PROMPT), list[int]()
        while len(tokens) < MAX_TOKEN_COUNT and self.tokenizer.eos_token_id not in tokens:
            with torch.no_grad():
                output = self.model(
                    encoder_outputs=encoder_outputs,
                    decoder_input_ids=torch.tensor([input_ids]),
                    cache=cache,
                    use_cache=True,
                )
            input_ids, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
            tokens += input_ids
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))


def split_words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def compute_edit_distance(expected: Sequence[str], actual: Sequence[str]) -> int:
    distances = list(range(len(actual) + 1))
    for row_index, expected_word in enumerate(expected, 1):
        previous, distances = distances, [row_index]
        for index, actual_word in enumerate(actual):
            substitution = previous[index] + (expected_word != actual_word)
            distances.append(min(substitution, previous[index + 1] + 1, distances[index] + 1))
    return distances[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoders", nargs="+", type=Path)
    sessions = [create_session(path) for path in parser.parse_args().encoders]
    torch.set_num_threads(1)
    extractor, decoder = transformers.AutoFeatureExtractor.from_pretrained(WHISPER), GreedyDecoder()

    word_count, error_counts = 0, [0] * len(sessions)
    for sentence, voice in itertools.product(SENTENCES["calib"] + SENTENCES["eval"], VOICES):
        speech = synthesize_sentence(sentence, voice)
        features = extractor(speech, sampling_rate=SAMPLE_RATE, return_tensors="np")
        expected = split_words(sentence)
        word_count += len(expected)
        for session_index, session in enumerate(sessions):
            (hidden_states,) = session.run(None, {"input_features": features["input_features"]})
            actual = split_words(decoder.decode_text(hidden_states))
            error_counts[session_index] += compute_edit_distance(expected, actual)
    print(*(error_count / word_count for error_count in error_counts), sep="\n")


if __name__ == "__main__":
    main()
