"""The one way to decline a trial."""


class Skip(Exception):
    """Its message is shown as the reason, so it must hold none of the inputs."""
