"""What a handler's source shows about how it loads its model. The source is parsed, not run."""

from __future__ import annotations

import ast
import re

from servepin import ServepinError

STOCK_HANDLERS = {
    "base_handler": "BaseHandler",
    "image_classifier": "ImageClassifier",
    "image_segmenter": "ImageSegmenter",
    "object_detector": "ObjectDetector",
    "text_classifier": "TextClassifier",
}
_PINNED_HANDLER = re.compile(r"^[^#\n]*\bPinnedHandler\b", re.MULTILINE)
_BASE_INITIALIZE = re.compile(r"(super\(.*?\)|BaseHandler)\.initialize\(")


def mentions_pinned_handler(source: str) -> bool:
    return bool(_PINNED_HANDLER.search(source))


def uses_stock_loader(handler: str, source: str | bytes) -> bool:
    """Return True if `handler` certainly leaves the serialized file to `BaseHandler.initialize`."""
    if handler in STOCK_HANDLERS:
        return True
    try:
        statements = ast.parse(source).body
        global_names = compile(source, handler, "exec", dont_inherit=True).co_names
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    classes = [each for each in statements if isinstance(each, ast.ClassDef)]
    if len(classes) != 1 or ":" in handler or "handle" in global_names:
        return False
    bases = {ast.unparse(base).rpartition(".")[2] for base in classes[0].bases}
    methods = {getattr(each, "name", ""): each for each in classes[0].body}
    if not bases or bases - {"PinnedHandler", "VisionHandler", *STOCK_HANDLERS.values()}:
        return False
    if "_load_torchscript_model" in methods:
        return False
    if "initialize" not in methods:
        return True
    # Any statement ahead of the call could return, or change the manifest.
    body = getattr(methods["initialize"], "body", ())
    lines = (
        ast.unparse(s)
        for s in body
        if not isinstance(getattr(s, "value", s), ast.Constant) or isinstance(s, ast.Return)
    )
    return bool(_BASE_INITIALIZE.match(next(lines, "")))


def build_pt2_error(file_name: str) -> ServepinError:
    """Return the error for a `.pt2` archive that is left to a handler without `PinnedHandler`."""
    return ServepinError(
        f"TorchServe's own handlers cannot load {file_name}, so the worker would fail.",
        "Base the handler on servepin_torchserve.PinnedHandler, which loads .pt2 archives.",
    )
