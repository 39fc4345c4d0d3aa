"""A table cell that is a link on a page, and plain text anywhere else."""

from __future__ import annotations


class Link(str):
    href: str
    is_chosen: bool  # its row stands out

    def __new__(cls, label: str, href: str, is_chosen: bool = False) -> Link:
        link = super().__new__(cls, label)
        link.href = href
        link.is_chosen = is_chosen
        return link
