"""What a timed process does as Python starts, before it has a recorder."""
