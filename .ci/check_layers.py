"""Checks that includes, links and folders follow docs/architecture.md. Takes a built folder."""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MAY_USE = {
    "core": {"core"},
    "devices": {"core", "devices"},
    "autograd": {"core", "devices", "autograd"},
    "ops": {"core", "devices", "autograd", "ops"},
    "io": {"core", "io"},
    "graph": {"core", "devices", "autograd", "ops", "graph"},
    "nn": {"core", "devices", "autograd", "ops", "io", "graph", "nn"},
    "distributed": {"core", "devices", "autograd", "ops", "io", "graph", "nn", "distributed"},
    "data": {"core", "devices", "autograd", "ops", "io", "graph", "nn", "data"},
    "onnx": {"core", "devices", "autograd", "ops", "io", "graph", "nn", "onnx"},
}
PUBLIC_API_USERS = ("examples", "bench")
OPT_IN_HEADERS = ("eigen.h", "dlpack.h")
MOST_FILES_IN_A_FOLDER = 16
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)


def sources(folder: str) -> list[Path]:
    return [p.relative_to(ROOT) for p in (ROOT / folder).rglob("*") if p.suffix in (".h", ".cpp")]


def is_public(path: Path) -> bool:
    return path.parent.match("include/spool")


PUBLIC_HEADERS = {f"spool/{p.name}": m for m in MAY_USE for p in sources(m) if is_public(p)}


def faults(path: Path) -> Iterator[str]:
    folder = path.parts[0]
    for bracket, name in INCLUDE.findall((ROOT / path).read_text(encoding="utf-8")):
        is_private = name.split("/")[0] in MAY_USE
        module = name.split("/")[0] if is_private else PUBLIC_HEADERS.get(name)
        is_standard = bracket == "<" and re.fullmatch(r"\w+", name)
        is_opted_in = path.name in OPT_IN_HEADERS and not is_private
        if ".." in name:
            yield f"{name} must be named from the repository's root"
        elif folder in PUBLIC_API_USERS:
            if is_private:
                yield f"{name} is not public"
        elif module and module not in MAY_USE[folder]:
            yield f"{folder} may not use {name}, which belongs to {module}"
        elif is_public(path) and not (is_standard or is_opted_in or name in PUBLIC_HEADERS):
            yield f"a public header may not include {name}"


def library_objects(build: Path) -> Iterator[tuple[str, Path]]:
    """Each object file of the libraries, with its module."""
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        words = shlex.split(entry["command"])
        output = words[words.index("-o") + 1]
        if not re.match(r"CMakeFiles/spool(_distributed|_data|_onnx)?_objects\.dir/", output):
            continue
        source = Path(entry["file"])
        if source.suffix == ".cxx":
            source = Path(INCLUDE.findall(source.read_text(encoding="utf-8"))[0][1])
        yield source.resolve().relative_to(ROOT).parts[0], Path(entry["directory"], output)


def link_faults(build: Path) -> Iterator[str]:
    """A declaration in a lower module hides a call upwards from the check of includes."""
    owners: dict[str, str] = {}
    uses: set[tuple[str, str]] = set()
    for module, path in library_objects(build):
        listing = subprocess.check_output(["nm", "--extern-only", "--demangle", path], text=True)
        for kind, symbol in re.findall(r"^\w* +([BDRTU]) (.*)", listing, re.MULTILINE):
            if kind == "U":
                uses.add((module, symbol))
            else:
                owners[symbol] = module
    if not owners:
        yield f"{build} holds no object of the library"
    for module, symbol in sorted(uses):
        if (owner := owners.get(symbol, module)) not in MAY_USE[module]:
            yield f"{module} may not link to {symbol}, which belongs to {owner}"


def main() -> None:
    paths = [path for folder in (*MAY_USE, *PUBLIC_API_USERS) for path in sources(folder)]
    problems = [f"{path}: {fault}" for path in paths for fault in faults(path)]
    problems += link_faults(Path(sys.argv[1]))
    for folder, count in Counter(path.parent for path in paths + sources("tests")).items():
        if count > MOST_FILES_IN_A_FOLDER:
            problems.append(f"{folder} has {count} source files; split it by their jobs")
    if problems:
        sys.exit("\n".join(problems))
    print(f"The includes and links of {len(paths)} files follow the layering.")


if __name__ == "__main__":
    main()
