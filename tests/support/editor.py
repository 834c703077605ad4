"""A synchronous editor session with `qcc lsp`, through the protocol client of pygls."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Self, TypeVar

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from support.command import QCC

TIMEOUT_SECONDS = 120
CURSOR = "‸"

Document = Path | str  # a string is a URI
Result = TypeVar("Result")


def get_end_position(text: str) -> types.Position:
    lines = text.replace("\r\n", "\n").split("\n")
    return types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)


def get_range_text(text: str, text_range: types.Range) -> str:
    """Returns the text of a range within one line."""
    assert text_range.start.line == text_range.end.line
    line = text.replace("\r\n", "\n").split("\n")[text_range.start.line].encode("utf-16-le")
    return line[2 * text_range.start.character : 2 * text_range.end.character].decode("utf-16-le")


def get_uri(document: Document) -> str:
    return document.as_uri() if isinstance(document, Path) else document


class Editor:
    """In the `text` of a request, CURSOR marks the position."""

    def __init__(self, *flags: object) -> None:
        self.runner = asyncio.Runner()
        self.client = LanguageClient("test", "1")
        self.versions: dict[str, int] = {}
        self.published: dict[str, types.PublishDiagnosticsParams] = {}
        self.has_published = asyncio.Event()

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def store_diagnostics(params: types.PublishDiagnosticsParams) -> None:
            self.published[params.uri] = params
            self.has_published.set()

        env = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=1"}
        self.run(self.client.start_io(str(QCC), "lsp", *map(str, flags), env=env))
        assert self.client._server
        self.process = self.client._server
        initialization = types.InitializeParams(types.ClientCapabilities())
        self.run(self.client.initialize_async(initialization))
        self.client.initialized(types.InitializedParams())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.runner:
            self.run(self.client.shutdown_async(None))
            self.client.exit(None)
            assert self.run(self.process.wait()) == 0
            self.run(self.client.stop())  # type: ignore[no-untyped-call]

    def run(self, coroutine: Awaitable[Result]) -> Result:
        return self.runner.run(asyncio.wait_for(coroutine, TIMEOUT_SECONDS))

    def set_text(self, document: Document, text: str) -> None:
        uri = get_uri(document)
        version = self.versions[uri] = self.versions.get(uri, 0) + 1
        if version == 1:
            item = types.TextDocumentItem(uri, "qrule", version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        else:
            identifier = types.VersionedTextDocumentIdentifier(version=version, uri=uri)
            changes = [types.TextDocumentContentChangeWholeDocument(text)]
            params = types.DidChangeTextDocumentParams(identifier, changes)
            self.client.text_document_did_change(params)

    def close(self, document: Document) -> None:
        identifier = types.TextDocumentIdentifier(get_uri(document))
        del self.versions[identifier.uri]
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(identifier))

    def wait_for_diagnostics(
        self, document: Document, condition: Callable[[types.PublishDiagnosticsParams], bool]
    ) -> list[types.Diagnostic]:
        """Returns the latest diagnostics of `document`, once their message meets `condition`."""
        uri = get_uri(document)
        while uri not in self.published or not condition(self.published[uri]):
            self.has_published.clear()
            self.run(self.has_published.wait())
        return list(self.published[uri].diagnostics)

    def check(self, document: Document, text: str) -> list[types.Diagnostic]:
        self.set_text(document, text)
        version = self.versions[get_uri(document)]
        return self.wait_for_diagnostics(document, lambda params: params.version == version)

    def move_cursor(
        self, document: Document, text: str
    ) -> tuple[types.TextDocumentIdentifier, types.Position]:
        before, after = text.split(CURSOR)
        self.set_text(document, before + after)
        return types.TextDocumentIdentifier(get_uri(document)), get_end_position(before)

    def request_hover(self, document: Document, text: str) -> types.Hover | None:
        params = types.HoverParams(*self.move_cursor(document, text))
        return self.run(self.client.text_document_hover_async(params))

    def request_definition(self, document: Document, text: str) -> types.DefinitionResult:
        params = types.DefinitionParams(*self.move_cursor(document, text))
        return self.run(self.client.text_document_definition_async(params))

    def request_completion(self, document: Document, text: str) -> dict[str, types.CompletionItem]:
        params = types.CompletionParams(*self.move_cursor(document, text))
        items = self.run(self.client.text_document_completion_async(params))
        assert isinstance(items, Sequence)
        return {item.label: item for item in items}
