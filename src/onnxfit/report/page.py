"""One self-contained HTML page. It is built as a tree, so every text is escaped, and it has no script."""

import base64
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from onnxfit.text import printable
from onnxfit.version import VERSION

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_LONGEST_TEXT = 600

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """`kind` is the class, and an underscore in an attribute's name is a dash."""
    element = Element(name, {"class" if k == "kind" else k.replace("_", "-"): str(v) for k, v in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(shortened(child, _LONGEST_TEXT))
        elif child:
            element.text = (element.text or "") + printable(shortened(child, _LONGEST_TEXT))
    return element


def shortened(text: str, most: int) -> str:
    """Names differ most at their ends."""
    return text if len(text) <= most else f"{text[: most // 3]}…{text[-(most - most // 3 - 1) :]}"


def badge(text: str, tone: str) -> Element:
    """`tone` is good, bad, doubt or plain."""
    return tag("span", text, kind=f"badge {tone}")


def table(heads: Sequence[str], rows: Iterable[Sequence[Child]]) -> Element:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    head = tag("thead", tag("tr", *(tag("th", text) for text in heads)))
    return tag("div", tag("table", head, tag("tbody", *body)), kind="scroll")


def picture(data: bytes, kind: str, description: str) -> Element:
    return tag("img", src=f"data:image/{kind};base64,{base64.b64encode(data).decode()}", alt=description)


def section(title: str, *children: Child) -> Element | None:
    """Nothing, if there is nothing to put in it."""
    shown = [child for child in children if child is not None]
    return tag("section", tag("h2", title), *shown) if shown else None


def page(title: str, verdict: str, tone: str, details: Iterable[str], sections: Iterable[Child]) -> bytes:
    style = Element("style")
    style.text = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        style,
    )
    summary = tag("div", tag("h2", verdict), *(tag("p", text) for text in details if text), kind=f"verdict {tone}")
    footer = tag("footer", f"Written by onnxfit {VERSION}. “No known obstacle” does not mean that it ran on a board.")
    body = tag("body", tag("main", tag("h1", title), summary, *sections, footer))
    return b"<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", method="html").encode()
