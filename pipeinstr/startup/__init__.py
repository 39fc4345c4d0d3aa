"""What runs as Python starts, and as the program imports its modules."""
