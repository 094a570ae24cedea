"""The command line."""

from jaxdp.cli.app import app, main

__all__ = ["app", "main"]
