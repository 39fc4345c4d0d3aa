"""Only sitecustomize belongs here, since this folder goes on a timed program's path."""
