"""Tokenizes a text file for tokenizer.c, which embeds this script.

Arguments: TEXT_PATH TOKENIZER_PATH windows|records MAX_LENGTH MAX_ROW_COUNT

Standard output receives native 32-bit integers: the row count, the padding id, whether any text
is unused, and then each row's length and token ids. An error is the last line of standard error.
"""

import codecs
import json
import sys
from array import array
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

try:
    from tokenizers import CompiledTokenizer, Tokenizer, Truncation
except ImportError:
    sys.exit(
        f"{sys.executable} lacks the package `tokenizers`, version 1.0 or later: run `pip install "
        "-U tokenizers`, or set QCC_PYTHON to an interpreter that has it"
    )

BLOCK_SIZE = 1 << 16  # characters
MAX_CHARACTERS_PER_TOKEN = 16  # on average over a row
RECORD_SEPARATOR = "\n\n"

Rows = list[list[int]]


def open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        is_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.open(encoding="utf-16" if is_utf16 else "utf-8-sig")


def is_json_lines(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl"


def parse_record(line: str, line_number: int) -> str:
    expected = f'line {line_number}: expected a JSON object with a string in "text"'
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        sys.exit(f"{expected}; found invalid JSON at column {error.colno}")
    if not isinstance(record, dict):
        sys.exit(f"{expected}; found another JSON value")
    text = record.get("text")
    if not isinstance(text, str):
        sys.exit(f"{expected}; found the keys {json.dumps(list(record)[:8])}")
    return text


def read_records(path: Path) -> Iterator[str]:
    """Yields each line or JSON record that is not blank."""
    has_json = is_json_lines(path)
    with open_text(path) as file:
        for line_number, line in enumerate(file, 1):
            record = parse_record(line, line_number) if has_json and line.strip() else line
            if record := record.strip():
                yield record


def read_blocks(path: Path) -> Iterator[str]:
    """Yields consecutive parts of the whole text."""
    if is_json_lines(path):
        yield from (record + RECORD_SEPARATOR for record in read_records(path))
        return
    with open_text(path) as file:
        yield from iter(partial(file.read, BLOCK_SIZE), "")


def spread_indices(total: int, max_count: int) -> list[int]:
    count = min(total, max_count)
    return [index * total // count for index in range(count)]


def extract_excerpts(blocks: Iterable[str], starts: Iterable[int], size: int) -> Iterator[str]:
    """Yields `size` characters from each of the ascending offsets in `starts`."""
    remaining_blocks, buffer, buffer_start = iter(blocks), "", 0
    for start in starts:
        while buffer_start + len(buffer) < start + size and (block := next(remaining_blocks, "")):
            skipped_count = min(start - buffer_start, len(buffer))
            buffer, buffer_start = buffer[skipped_count:] + block, buffer_start + skipped_count
        yield buffer[start - buffer_start :][:size]


def encode_text(tokenizer: CompiledTokenizer, text: str, adds_special_tokens: bool) -> list[int]:
    return tokenizer.encode(
        text, add_special_tokens=adds_special_tokens, padding=None, truncation=None
    ).ids


def find_prefix(tokenizer: CompiledTokenizer) -> list[int]:
    """Returns the special tokens that precede every text, such as a beginning-of-sequence token."""
    plain_ids, ids = encode_text(tokenizer, "a", False), encode_text(tokenizer, "a", True)
    return ids[: ids.index(plain_ids[0])] if plain_ids else []


def tokenize_windows(
    tokenizer: CompiledTokenizer, path: Path, length: int, max_count: int
) -> tuple[Rows, bool]:
    """Returns the rows, and whether any window is unused. Only excerpts of a long file are read."""
    prefix = find_prefix(tokenizer)[: length - 1]
    step, excerpt_size = length - len(prefix), (length + 1) * MAX_CHARACTERS_PER_TOKEN
    character_count = sum(map(len, read_blocks(path)))
    if character_count > max_count * excerpt_size:
        starts = spread_indices(character_count, max_count)
        excerpts = extract_excerpts(read_blocks(path), starts, excerpt_size)
        # An excerpt may start inside a token.
        windows = [encode_text(tokenizer, text, False)[1 : step + 1] for text in excerpts]
        return [prefix + window for window in windows if window], True

    text = "".join(read_blocks(path))
    ids = encode_text(tokenizer, text, False) if text.strip() else []
    window_count = max(len(ids) // step, 1) if ids else 0
    indices = spread_indices(window_count, max_count)
    rows = [prefix + ids[index * step : (index + 1) * step] for index in indices]
    return rows, window_count > max_count


def tokenize_records(
    tokenizer: CompiledTokenizer, path: Path, length: int, max_count: int
) -> tuple[Rows, bool]:
    """Returns the rows, and whether any record is unused."""
    record_count = sum(1 for _ in read_records(path))
    indices = set(spread_indices(record_count, max_count))
    truncation = Truncation(length)
    rows = [
        tokenizer.encode(
            record[: length * MAX_CHARACTERS_PER_TOKEN], padding=None, truncation=truncation
        ).ids
        for index, record in enumerate(read_records(path))
        if index in indices
    ]
    return [row for row in rows if row], record_count > max_count


def load_tokenizer(path: str) -> tuple[CompiledTokenizer, int]:
    """Returns the tokenizer and its padding id."""
    try:
        tokenizer = Tokenizer.from_str(Path(path).read_text(encoding="utf-8-sig"))
        return tokenizer.compile(), tokenizer.padding.pad_id if tokenizer.padding else 0
    except Exception as error:  # the library has no exception class of its own
        sys.exit(f"{path} is not a valid tokenizer.json: {' '.join(str(error).split())}")


def main() -> None:
    text_path, tokenizer_path, unit, max_length, max_row_count = sys.argv[1:]
    tokenizer, padding_id = load_tokenizer(tokenizer_path)
    tokenize = tokenize_windows if unit == "windows" else tokenize_records
    try:
        rows, has_unused = tokenize(tokenizer, Path(text_path), int(max_length), int(max_row_count))
    except UnicodeError as error:
        sys.exit(f"the text is not valid Unicode; save it as UTF-8 ({error})")
    except OSError as error:
        sys.exit(error.strerror)
    if not rows:
        sys.exit("the file holds no text")
    words = array("i", [len(rows), padding_id, has_unused])
    for row in rows:
        words.extend([len(row), *row])
    sys.stdout.buffer.write(words.tobytes())


if __name__ == "__main__":
    main()
