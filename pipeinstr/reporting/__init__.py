"""Prints reports and writes their files: in the program when it asks, and in a process of its own at the end."""
