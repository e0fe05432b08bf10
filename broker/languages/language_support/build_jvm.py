"""Usage: build_jvm.py java|scala OUTPUT SOURCE... [-- FLAG...]

Compiles the sources, and writes to OUTPUT the arguments with which `java @OUTPUT` starts the first one's main class,
whatever that class, its package and its file are called.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

COMMENT_OR_TEXT = re.compile(r'//[^\n]*|/\*.*?\*/|""".*?"""|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'', re.DOTALL)
PUBLIC_TYPE_OR_BRACE = re.compile(r"[{}]|\bpublic\s+(?:[\w-]+\s+)*?(?:class|interface|enum|record)\s+([\w$]+)")
# A class file names each method and its signature as length-prefixed text.
MAIN_MARKS = (b"\x00\x04main", b"([Ljava/lang/String;)V")


def public_type(source: str) -> str | None:
    depth = 0
    for token in PUBLIC_TYPE_OR_BRACE.finditer(COMMENT_OR_TEXT.sub(" ", Path(source).read_text("utf-8", "replace"))):
        if token[1] and depth == 0:
            return token[1]
        depth += {"{": 1, "}": -1}.get(token[0], 0)
    return None


def named_as_javac_demands(source: str) -> str:
    name = public_type(source)
    wanted = os.path.join(os.path.dirname(source), f"{name}.java")
    if not name or os.path.exists(wanted):
        return source
    shutil.copy(source, wanted)
    return wanted


def find_main_class(classes: Path, source: str) -> str | None:
    """Prefers a class compiled from `source`, then the one named like it."""
    ranked = []
    for file in classes.rglob("*.class"):
        content = file.read_bytes()
        if all(mark in content for mark in MAIN_MARKS) and not file.stem.endswith("$"):
            from_elsewhere = os.fsencode(os.path.basename(source)) not in content
            name = ".".join(file.relative_to(classes).with_suffix("").parts)
            ranked.append((from_elsewhere, file.stem != Path(source).stem, name))
    return min(ranked)[-1] if ranked else None


def scala_library() -> list[str]:
    home = Path(shutil.which("scalac") or "").resolve().parent.parent
    return glob.glob(f"{home}/lib/scala*library*.jar")


def main() -> int | str:
    end = [*sys.argv, "--"].index("--")
    language, output, *sources = sys.argv[1:end]
    flags = sys.argv[end + 1 :]
    classes = Path(f"{output}.classes")
    classes.mkdir()
    if language == "java":
        sources[0] = named_as_javac_demands(sources[0])
        compiler, libraries = ["javac", "-J-XX:+UseSerialGC", "-J-XX:TieredStopAtLevel=1"], []
    else:
        compiler, libraries = ["scalac"], scala_library()
    if subprocess.call([*compiler, "-encoding", "UTF-8", *flags, "-d", str(classes), *sources]) != 0:
        return 1
    main_class = find_main_class(classes, sources[0])
    if not main_class:
        return "error: no class has a main(String[]) method"
    Path(output).write_text(f'-cp "{":".join([str(classes), ".", *libraries])}" {main_class}\n', "utf-8")
    return 0


sys.exit(main())
