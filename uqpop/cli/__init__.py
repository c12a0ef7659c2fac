"""The `uqpop` command: a thin layer over `uqpop.study`."""

from uqpop.cli.commands import app, main

__all__ = ["app", "main"]
