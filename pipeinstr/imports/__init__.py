"""Hears of the program's imports: to hook a library once it is there, and to remember the user's source."""
