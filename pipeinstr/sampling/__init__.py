"""Takes samples of every thread's Python stack, about once a millisecond. It knows nothing of timed calls."""
