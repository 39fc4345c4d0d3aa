"""Finds the entry points of a run, and sorts their time into steps and stages."""
