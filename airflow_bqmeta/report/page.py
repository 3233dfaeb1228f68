"""The one HTML page. It carries its data, and its scripts draw the view that the data names."""

import base64
import hashlib
import json
import zlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, Template
from pydantic_core import to_json

from airflow_bqmeta.report.titles import HEALTH_TITLE

HEAD_BYTES = 1024  # of a page; they hold its title

_ASSETS = files(__package__) / "assets"
_SCRIPTS = (
    "dom format place live plot charts misses actions findings table record search list health "
    "storage run main"
)


def render(data: Mapping[str, Any], parts: Sequence[str] = ()) -> str:
    """`parts` are packed lists of tables, which the browser opens only when it shows one."""
    return _template().render(title=data["title"], data=pack(data), parts=parts)


def message_page(title: str, heading: str, text: str, status: str = "unknown") -> str:
    words = {"title": title, "heading": heading, "text": text}
    return render({"view": "message", "status": status, **words})


def is_report(head: bytes) -> bool:
    """Recognises a report by its start, which is the same in every release."""
    marks = ('http-equiv="Content-Security-Policy"', f"<title>{HEALTH_TITLE}</title>")
    return head.startswith(b"<!doctype html>") and all(mark.encode() in head for mark in marks)


def add_frame(page: str, **data: Any) -> str:
    """Add what differs from reader to reader to a page that is already made."""
    block = f'<script type="text/plain" class="data">{pack(data)}</script>'
    return page.replace("</main>", f"</main>{block}", 1)


@cache
def _template() -> Template:
    style = _asset("page.css")
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS.split())
    # Only our own style and script may run, and they may ask only the page's own server.
    policy = (
        f"default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        f"connect-src 'self'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    )
    fixed = {"style": style, "script": script, "policy": policy}
    return Environment(autoescape=True).from_string(_asset("page.html"), fixed)


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def pack(value: Any) -> str:
    """Pydantic writes JSON four times as fast as `json`."""
    return base64.b64encode(zlib.compress(to_json(value, inf_nan_mode="null"), 1)).decode()


def unpack(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))
