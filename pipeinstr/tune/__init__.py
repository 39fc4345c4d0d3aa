"""Keeps copies of a model's inputs, and once the program has ended measures each remedy on them.

Only `keeper`, `copies`, `session` and `isolation` run in the program's process. All else runs in forked copies of it.
"""
