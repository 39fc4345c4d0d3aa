"""GPUs and other devices: the time of their work, and the peaks of memory."""
