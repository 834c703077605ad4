"""The lifecycle of `qcc lsp`, and messages that no protocol client would send."""

import json
import subprocess

import pytest

from support.command import QCC, run_qcc

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602
NOT_INITIALIZED = -32002
DOCUMENT = {"uri": "untitled:1"}


def frame(body):
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def encode(method, params=None, **fields):
    message = {"jsonrpc": "2.0", "method": method, "params": params, **fields}
    return frame(json.dumps(message).encode())


def encode_open(text):
    return encode("textDocument/didOpen", {"textDocument": DOCUMENT | {"version": 1, "text": text}})


def encode_hover(line, character):
    params = {"textDocument": DOCUMENT, "position": {"line": line, "character": character}}
    return encode("textDocument/hover", params, id=1)


INITIALIZE = encode("initialize", {}, id="first")
SHUTDOWN = encode("shutdown", id="last")
EXIT = encode("exit")


@pytest.fixture
def run_server(tmp_path):
    def run(*messages, status=0):
        (tmp_path / "input").write_bytes(b"".join(messages))
        (tmp_path / "empty.qrule").touch()
        with (tmp_path / "input").open() as stdin:
            command = [QCC, "lsp", "-r", tmp_path / "empty.qrule"]
            process = subprocess.run(command, stdin=stdin, capture_output=True, timeout=120)
        assert process.returncode == status, process.stderr
        assert (b"without a `shutdown`" in process.stderr) == bool(status), process.stderr
        output, replies = process.stdout, []
        while output:
            header, output = output.split(b"\r\n\r\n", 1)
            length = int(header.removeprefix(b"Content-Length: "))
            replies.append(json.loads(output[:length]))
            output = output[length:]
        return replies

    return run


@pytest.mark.parametrize(
    ("message", "code", "request_id"),
    [
        (frame(b"{"), PARSE_ERROR, None),
        (frame(b""), PARSE_ERROR, None),
        (frame(b"{}\0{}"), PARSE_ERROR, None),
        (frame(b'"\\'), PARSE_ERROR, None),
        (frame(b"[" * 5000), PARSE_ERROR, None),
        (b"Content-Type: text\r\n\r\n{}", PARSE_ERROR, None),
        (b"Content-Length: -2\r\n\r\n{}", PARSE_ERROR, None),
        (b"Content-Length: 99999999999999999999999\r\n\r\n{}", PARSE_ERROR, None),
        (frame(b"[1]"), INVALID_REQUEST, None),
        (frame(b'{"id": 1, "method": "shutdown"}'), INVALID_REQUEST, 1),
        (encode(7, id=1), INVALID_REQUEST, 1),
        (encode("shutdown", id=[1]), INVALID_REQUEST, None),
        (encode("initialize", {}, id=1), INVALID_REQUEST, 1),
        (encode("textDocument/rename", id="é"), METHOD_NOT_FOUND, "é"),
        (encode("textDocument/completion", [1], id=1), INVALID_PARAMS, 1),
        (encode_hover(0, 0), INVALID_PARAMS, 1),
        (encode_open("") + encode_hover(-1, 0), INVALID_PARAMS, 1),
        (encode_open("") + encode_hover(0, 1e30), INVALID_PARAMS, 1),
    ],
    ids=lambda value: "message" if isinstance(value, bytes) else None,
)
def test_malformed_message_gets_an_error(run_server, message, code, request_id):
    _, reply, *_, last = run_server(INITIALIZE, message, SHUTDOWN, EXIT)
    assert (reply["id"], reply["error"]["code"]) == (request_id, code)
    assert last == {"jsonrpc": "2.0", "id": "last", "result": None}


def test_invalid_notification_is_logged_and_unknown_one_is_ignored(run_server):
    response = frame(b'{"jsonrpc": "2.0", "id": 5, "result": null}')
    invalid = encode("textDocument/didOpen", {"textDocument": DOCUMENT})
    _, log, _ = run_server(INITIALIZE, encode("$/cancelRequest"), response, invalid, SHUTDOWN)
    assert log["params"]["message"] == "textDocument/didOpen: `textDocument.text` must be a string"


def test_requests_outside_the_session_are_refused(run_server):
    replies = run_server(SHUTDOWN, encode_open("?"), INITIALIZE, SHUTDOWN, SHUTDOWN, EXIT)
    codes = [reply.get("error", {}).get("code") for reply in replies]
    assert codes == [NOT_INITIALIZED, None, None, INVALID_REQUEST]


@pytest.mark.parametrize("ending", [EXIT, b"", SHUTDOWN[:-3]], ids=["exit", "eof", "truncated"])
def test_ending_without_shutdown_fails(run_server, ending):
    assert len(run_server(INITIALIZE, ending, status=1)) == 1


def test_position_past_the_end_is_clamped(run_server):
    messages = encode_open("def f() = opset\n"), encode_hover(0, 99), encode_hover(99, 0)
    _, line_end, file_end, *_ = run_server(INITIALIZE, *messages, SHUTDOWN)
    assert line_end["result"]["range"]["end"] == {"line": 0, "character": 15}
    assert file_end["result"] is None


def test_nul_and_unpaired_surrogates_keep_positions(run_server):
    text = 'def f() = ["\0\ud800 \udc00😀\\\\u0000", missing]'
    _, published, _ = run_server(INITIALIZE, encode_open(text), SHUTDOWN)
    [diagnostic] = published["params"]["diagnostics"]
    assert diagnostic["range"]["start"]["character"] == text.index("missing") + 1


def test_burst_of_edits_is_checked_once(run_server):
    edits = [
        encode(
            "textDocument/didChange",
            {"textDocument": DOCUMENT | {"version": version}, "contentChanges": [{"text": "?"}]},
        )
        for version in range(2, 10)
    ]
    _, published, _ = run_server(INITIALIZE, encode_open(""), *edits, SHUTDOWN)
    assert published["params"]["version"] == 9


def test_operands_and_json_flag_are_refused():
    assert "takes no operands" in run_qcc("lsp", "rules", status=2).stderr
    assert "--json has no effect" in run_qcc("lsp", "--json", status=2).stderr
