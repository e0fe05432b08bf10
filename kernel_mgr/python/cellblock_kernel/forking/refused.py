"""The answer when a copy would hang or lose data."""


class Refused(Exception):
    """Its text names the cause and the remedy."""
