"""Checks that every #include follows the layering in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MAY_USE = {
    "core": {"core"},
    "devices": {"core", "devices"},
    "autograd": {"core", "devices", "autograd"},
    "ops": {"core", "devices", "autograd", "ops"},
    "io": {"core", "io"},
    "nn": {"core", "devices", "autograd", "ops", "io", "nn"},
    "distributed": {"core", "devices", "autograd", "ops", "io", "nn", "distributed"},
}
PUBLIC_API_USERS = ("examples", "bench")
OPT_IN_HEADERS = ("eigen.h", "dlpack.h")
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


def main() -> None:
    paths = [path for folder in (*MAY_USE, *PUBLIC_API_USERS) for path in sources(folder)]
    if problems := [f"{path}: {fault}" for path in paths for fault in faults(path)]:
        sys.exit("\n".join(problems))
    print(f"The includes of {len(paths)} files follow the layering.")


if __name__ == "__main__":
    main()
