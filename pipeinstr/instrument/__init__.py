"""Wrappers that put the recorder around functions, generators, classes and blocks."""
