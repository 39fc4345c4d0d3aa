"""Keeps copies of a model's inputs, and once the program has ended measures each remedy on them.

Only `keeper`, `session` and what those import run in the program's process. All else runs in forked copies of it.
"""
