"""Builds one environment in /opt/environment, inside a jail.

The order comes as JSON on stdin: create_environment's arguments, with `kind`, `tools` {name: path} and `settings`
[{kind, text}], the operator's configuration files. Progress goes to stderr. The report goes to stdout: {error}, or the
contents that folders.c describes.
"""

from __future__ import annotations

import configparser
import importlib.metadata
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Order = dict[str, Any]
Report = dict[str, Any]

TOP = Path("/opt/environment")
PREFIX = TOP / "prefix"
PYTHON = PREFIX / "bin/python3"
SCRATCH = TOP / "scratch"
KERNEL_PACKAGES = ["ipykernel>=6.17,<8", "cloudpickle"]
# What a template imports, by package. It is what takes long on first use.
PRELOADS = {
    "numpy": ["numpy"],
    "pandas": ["pandas"],
    "matplotlib": ["matplotlib.pyplot"],
    "seaborn": ["seaborn"],
    "scikit-learn": [
        f"sklearn.{part}"
        for part in "cluster decomposition ensemble linear_model metrics model_selection pipeline preprocessing".split()
    ],
}


class BuildError(Exception):
    """Its text is for the operator."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*command: str | Path, capture: bool = False) -> str:
    output = subprocess.PIPE if capture else sys.stderr.fileno()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, text=True, check=False)
    if done.returncode != 0:
        raise BuildError(f"{Path(command[0]).name} failed with status {done.returncode}; its log says why")
    return done.stdout or ""


def apply_settings(order: Order) -> None:
    """Gives each tool the operator's configuration, and a home and caches that go with the build."""
    texts: dict[str, list[str]] = {}
    for setting in order["settings"]:
        texts.setdefault(setting["kind"], []).append(setting["text"])
    (SCRATCH / "tmp").mkdir(parents=True)
    os.environ.update(HOME=str(SCRATCH), TMPDIR=str(SCRATCH / "tmp"), NO_COLOR="1", PYTHONUNBUFFERED="1")
    places = {
        "uv": [".config/uv/uv.toml", "xdg/uv/uv.toml"],
        "conda": [".mambarc", ".condarc", ".conda/.condarc", ".conda/condarc"],
        "registry_auth": [".docker/config.json"],
    }
    os.environ["XDG_CONFIG_DIRS"] = str(SCRATCH / "xdg")
    for kind, names in places.items():  # Each tool reads these in falling order of weight.
        for name, text in zip(names, reversed(texts.get(kind, []))):
            (SCRATCH / name).parent.mkdir(parents=True, exist_ok=True)
            (SCRATCH / name).write_text(text)
    pip = configparser.RawConfigParser(strict=False)
    for text in texts.get("pip", []):
        pip.read_string(text, "pip.conf")
    # uv reads none of pip's settings, and the pip that micromamba runs reads none of uv's.
    for option in ("index-url", "extra-index-url", "trusted-host"):
        name = option.upper().replace("-", "_")
        in_file = pip.get("install", option, fallback=pip.get("global", option, fallback=""))
        if value := " ".join(os.environ.get(f"PIP_{name}", in_file).split()):
            os.environ[f"PIP_{name}"] = value
            if not re.search(r"^[^#\n]*index", "\n".join(texts.get("uv", [])), re.MULTILINE):
                os.environ.setdefault("UV_INSECURE_HOST" if option == "trusted-host" else f"UV_{name}", value)
    if index := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        os.environ.setdefault("PIP_INDEX_URL", index)


def save_files(order: Order) -> Path | None:
    """Moves to a folder that holds the request's files. The first says what to install, and may refer to the rest."""
    folder = SCRATCH / "project"
    folder.mkdir()
    os.chdir(folder)
    for file in order.get("files", []):
        Path(file["name"]).write_text(file["content"].removeprefix("\ufeff").replace("\r\n", "\n"))
    if order["data_set"]:
        return Path(shutil.copy(Path(__file__).with_name("data.yml"), folder))
    return folder / order["files"][0]["name"] if order.get("files") else None


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed(sites: Iterable[Path]) -> dict[str, str]:
    """Read from the files alone, since an image's Python cannot run here."""
    versions: dict[str, str] = {}
    for found in importlib.metadata.distributions(path=[str(site) for site in sites]):
        if found.metadata["Name"] and found.version:
            versions.setdefault(canonical(found.metadata["Name"]), found.version)
    return versions


def describe(versions: dict[str, str], requested: Iterable[str], **rest: Any) -> Report:
    """`requested` are lines that begin with a package's name, as in any kind of file."""
    names = (re.match(r"[\s\"'-]*(?:[\w-]+::)?([\w.-]*)", line) for line in requested)
    return {
        "packages": [{"name": name, "version": versions[name]} for name in sorted(versions)],
        "requested": sorted({canonical(name[1]) for name in names if name} & (versions.keys() - {"python", "pip"})),
        "preload": [module for name, modules in PRELOADS.items() if name in versions for module in modules],
        **rest,
    }


def describe_prefix(order: Order, file: Path | None, others: dict[str, str], env: dict[str, str], lock: str) -> Report:
    sites = sorted(PREFIX.glob("lib/python3*/site-packages"))
    for site in sites:
        for origin in site.glob("*.dist-info/direct_url.json"):
            if json.loads(origin.read_text()).get("dir_info", {}).get("editable"):
                raise BuildError(f"{origin.parent.stem} is an editable install, whose sources would not be kept")
    say("Trying the kernel's packages")
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # Or the debugger warns of frozen modules.
    check = "import cloudpickle, ipykernel.ipkernel, platform; print(platform.python_version())"
    version = run(PYTHON, "-I", "-c", check, capture=True).split()[-1]
    python = {"path": str(PYTHON), "prefix": str(PREFIX), "version": version, "has_kernel": True}
    listed = re.split(r"[\n,\[]", file.read_text()) if file and not order["data_set"] else []
    requested = order.get("packages", []) + listed
    return describe(others | installed(sites), requested, python=python, env=env, lock=lock)


def build_venv(order: Order) -> Report:
    uv, file = order["tools"]["uv"], save_files(order)
    if file and file.suffix == ".toml":
        if not re.search(r"^\s*\[project[].]", file.read_text(), re.MULTILINE):
            raise BuildError(f"{file.name} has no [project] table: export its dependencies as a requirements.txt")
        file = file.rename("pyproject.toml")
    os.environ.update(UV_PYTHON_INSTALL_DIR=str(TOP / "python"), UV_CACHE_DIR=str(SCRATCH / "uv"))
    os.environ.setdefault("UV_SYSTEM_CERTS", "1")  # A mirror may be signed by the operator's own authority.
    run(uv, "venv", *(["--python", order["python"]] if "python" in order else []), PREFIX)
    # The environment is read-only, so bytecode that is not compiled now is compiled at every import.
    install = [uv, "pip", "install", "--python", str(PYTHON), "--compile-bytecode"]
    run(*install, *(["--requirement", str(file)] if file else []), "--", *order.get("packages", []), *KERNEL_PACKAGES)
    try:
        run(*install, "pip")
    except BuildError:
        say("Going on without pip: sandboxes will not be able to add packages")
    lock = run(uv, "pip", "freeze", "--quiet", "--python", PYTHON, capture=True)
    return describe_prefix(order, file, {}, {"VIRTUAL_ENV": str(PREFIX)}, lock)


def activation(micromamba: str) -> dict[str, str]:
    """The variables that the packages' own scripts set, such as PROJ_DATA."""
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    active = json.loads(run(micromamba, "run", "--prefix", PREFIX, PYTHON, "-c", show, capture=True).splitlines()[-1])
    shell_only = re.compile(r"PATH$|PWD$|OLDPWD$|SHLVL$|PS1$|_|MAMBA_|CONDA_(?!PREFIX$)")
    return {name: value for name, value in active.items() if name not in os.environ and not shell_only.match(name)}


def build_conda(order: Order) -> Report:
    micromamba, file = order["tools"]["micromamba"], save_files(order)
    caches = [str(SCRATCH / "pkgs"), *([order["conda_cache"]] if "conda_cache" in order else [])]
    os.environ.update(MAMBA_ROOT_PREFIX=str(SCRATCH / "mamba"), CONDA_PKGS_DIRS=",".join(caches))
    os.environ["MAMBA_USE_LOCKFILES"] = "false"  # One cache is ours alone, and the other is read-only.
    python = f"python={order['python']}" if "python" in order else "python"
    specs = [*order.get("packages", []), python, "pip", *KERNEL_PACKAGES]
    run(micromamba, "create", "--yes", "--prefix", PREFIX, *(["--file", str(file)] if file else []), *specs)
    say("Compiling bytecode")  # Copied files have new dates. Some packages ship sources that do not compile.
    compile_all = [str(PYTHON), "-m", "compileall", "-qq", "-j0", *map(str, PREFIX.glob("lib/python3.*"))]
    subprocess.run(compile_all, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
    records = [json.loads(path.read_text()) for path in PREFIX.glob("conda-meta/*.json")]
    exported = run(micromamba, "env", "export", "--prefix", PREFIX, capture=True)
    lock = re.sub(r"^(name|prefix):.*\n?", "", exported, flags=re.MULTILINE).strip() + "\n"
    versions = {canonical(record["name"]): record["version"] for record in records}
    return describe_prefix(order, file, versions, activation(micromamba), lock)


def find_image_python(root: Path, search_path: str) -> tuple[dict[str, Any] | None, dict[str, str]]:
    """The first Python on the image's PATH, with its packages."""
    for folder in map(Path, filter(os.path.isabs, search_path.split(":"))):
        if not os.path.lexists(root / folder.relative_to("/") / "python3"):
            continue
        prefix = root / folder.parent.relative_to("/")
        sites = sorted(prefix.glob("lib*/python3*/site-packages"))
        if str(folder.parent) in ("/", "/usr", "/usr/local"):
            sites += sorted(root.glob("usr/local/lib/python3*/*-packages")) + sorted(
                root.glob("usr/lib/python3*/*-packages")
            )
        versions = [path.name.removeprefix("python") for path in prefix.glob("lib/python3.*")]
        python = {
            "path": str(folder / "python3"),
            "prefix": str(folder.parent),
            "version": versions[0] if len(versions) == 1 else "3",
            "has_kernel": any((site / "ipykernel").is_dir() for site in sites),
        }
        return python, installed(sites)
    return None, {}


def build_image(order: Order) -> Report:
    skopeo, umoci = order["tools"]["skopeo"], order["tools"]["umoci"]
    image, root = f"{SCRATCH}/layout:image", TOP / "root"
    policy = [] if os.path.exists("/etc/containers/policy.json") else ["--insecure-policy"]
    os.environ["REGISTRY_AUTH_FILE"] = str(SCRATCH / ".docker/config.json")
    run(skopeo, *policy, "--tmpdir", SCRATCH / "tmp", "copy", "--remove-signatures", order["image"], f"oci:{image}")
    say("Unpacking")
    run(umoci, "raw", "unpack", "--rootless", "--image", image, root)
    config = json.loads(run(skopeo, "inspect", "--config", f"oci:{image}", capture=True)).get("config") or {}
    env = dict(entry.split("=", 1) for entry in config.get("Env") or [] if "=" in entry)
    env.setdefault("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
    for name in ("HOME", "USER", "HOSTNAME"):  # A sandbox has its own.
        env.pop(name, None)
    make_shareable(root)
    python, versions = find_image_python(root, env["PATH"])
    if not (python and python["has_kernel"]):
        say("The image has no Python with ipykernel on its PATH: it will run commands, but no cells")
    digest = json.loads((SCRATCH / "layout/index.json").read_text())["manifests"][0]["digest"]
    return describe(versions, [], python=python, env=env, lock=f"{digest}\n")


def make_shareable(top: Path) -> None:
    """Every sandbox is another user. A named pipe would join them, even on a read-only mount."""
    top.chmod(0o755)
    for folder, folders, files in os.walk(top):
        for path in (os.path.join(folder, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                os.chmod(path, 0o755 if stat.S_ISDIR(mode) or mode & 0o111 else 0o644)
            elif not stat.S_ISLNK(mode):
                os.unlink(path)


def main() -> None:
    order = json.load(sys.stdin)
    try:
        apply_settings(order)
        report = {"venv": build_venv, "conda": build_conda, "image": build_image}[order["kind"]](order)
        os.chdir("/")
        make_shareable(TOP)
        shutil.rmtree(SCRATCH)
    except (BuildError, OSError, configparser.Error) as error:
        report = {"error": str(error)}
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main()
