"""httpx2, which the openai client and the Hugging Face hub use. It has the interface of httpx."""

from pipeinstr.adapters.http.httpx import install

__all__ = ["install"]
