"""Runs each line of its input as a cell, for test_restarts.py."""

import sys

from cellblock import ApiError, Sandbox

with Sandbox() as sandbox:
    print(sandbox.id)
    for code in sys.stdin:
        try:
            print("=", sandbox.run(code, on_stdout=print).text)
        except ApiError as error:
            print(type(error).__name__, error.code)
