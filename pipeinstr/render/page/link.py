"""A table cell that is a link on a page, and plain text anywhere else."""

from __future__ import annotations


class Link(str):
    href: str

    def __new__(cls, label: str, href: str) -> Link:
        link = super().__new__(cls, label)
        link.href = href
        return link
