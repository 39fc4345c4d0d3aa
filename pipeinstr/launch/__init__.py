"""One launch across processes: who belongs to it, and the files through which they share what they record."""
