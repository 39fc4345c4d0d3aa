"""Launches a program under `auto`, once or many times, to measure it."""
