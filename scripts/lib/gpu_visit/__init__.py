"""The Python half of scripts/gpu-visit. It needs only the standard library."""


class Refusal(Exception):
    """Why the command cannot go on, and what to do about it."""
