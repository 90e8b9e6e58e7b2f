"""Puts generated Markdown between a page's markers: <!-- benchmark NAME --> and <!-- end -->."""

import re
from pathlib import Path

BLOCK = re.compile(r"(<!-- benchmark ([\w-]+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)


def write_blocks(pages: list[Path], blocks: dict[str, str]) -> None:
    """Other blocks stay as they are. If a block has no marker, no page is changed."""
    texts = {page: page.read_text(encoding="utf-8") for page in pages}
    marked = {found[2] for text in texts.values() for found in BLOCK.finditer(text)}
    if homeless := sorted(set(blocks) - marked):
        raise LookupError(f"no page has a marker for {', '.join(homeless)}")

    def filled(found: re.Match[str]) -> str:
        return f"{found[1]}\n{blocks[found[2]]}\n{found[4]}" if found[2] in blocks else found[0]

    for page, text in texts.items():
        page.write_text(BLOCK.sub(filled, text), encoding="utf-8")
