"""Gives captured frames their meaning by reading the source. None of this runs while the program works."""
