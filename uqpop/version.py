"""The release number, recorded in every file that uqpop saves."""

__version__ = "0.2.0"
