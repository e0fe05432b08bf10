"""Starts real brokers and talks to them as a client would."""

from harness.client import Reply, Sandbox, Server, png_size
from harness.process import BINARY, ROOT, cellblock, clean_environment, own_disk, start_server
from harness.tools import client_folder, conda_env, unpacked, wait_until

__all__ = [
    "BINARY",
    "ROOT",
    "Sandbox",
    "Reply",
    "Server",
    "cellblock",
    "clean_environment",
    "client_folder",
    "conda_env",
    "own_disk",
    "png_size",
    "start_server",
    "unpacked",
    "wait_until",
]
