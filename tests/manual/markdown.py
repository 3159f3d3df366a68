"""The code blocks, links and headings of a page."""

import re
from dataclasses import dataclass

FENCE = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)


@dataclass
class Block:
    line: int
    language: str
    marks: list[str]
    text: str

    @property
    def file(self) -> str | None:
        return next((mark.removeprefix("file=") for mark in self.marks if mark.startswith("file=")), None)


def blocks(page: str) -> list[Block]:
    found = [(page.count("\n", 0, match.start()) + 1, match[1].split(), match[2]) for match in FENCE.finditer(page)]
    return [Block(line, words[0], words[1:], text) for line, words, text in found if words]


def links(page: str) -> list[str]:
    """Those within the project."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def anchors(page: str) -> set[str]:
    headings = re.findall(r"^#+ (.*)$", FENCE.sub("", page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def shows(printed: str, excerpt: str) -> bool:
    """Whether the lines of the excerpt were printed one after another. A line `…` stands for any lines."""
    pattern = "".join(r"(?:.*\n)*?" if line == "…" else re.escape(line) + r" *\n" for line in excerpt.splitlines())
    return re.search("^" + pattern, printed, re.MULTILINE) is not None
