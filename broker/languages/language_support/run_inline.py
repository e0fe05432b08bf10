"""Runs the program on descriptor 3 as `python -c` would, but at any size and with source lines in tracebacks."""

import sys
import types

CODE_FD = 3
FILE_NAME = "<code>"


def report(error: BaseException, source: bytes) -> None:
    """Prints the traceback less this file's frame. Imports late, so that a program that succeeds does not pay."""
    import linecache
    import traceback

    lines = source.decode("utf-8-sig", "replace").splitlines(keepends=True)
    linecache.cache[FILE_NAME] = (len(source), None, lines, FILE_NAME)
    traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)


def main() -> None:
    with open(CODE_FD, "rb") as file:
        source = file.read()
    program = types.ModuleType("__main__")
    sys.modules["_cellblock_inline"] = sys.modules["__main__"]
    sys.modules["__main__"] = program
    sys.argv[0] = "-c"
    sys.path[0] = ""
    try:
        exec(compile(source, FILE_NAME, "exec"), program.__dict__)
    except Exception as error:
        report(error, source)
        sys.exit(1)


main()
