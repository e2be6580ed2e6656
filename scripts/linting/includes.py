"""Fails if a source file includes a header from a layer above its own.

Usage: python -m linting.includes [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each top-level folder may include itself and the folders that are listed for it.
TOP_LEVEL = {
    "base": [],
    "kernels": ["base"],
    "models": ["base", "kernels"],
    "data": ["base"],
    "comm": ["base"],
}
# These are the folders of daemon/, lowest first. Each may include all top-level folders above.
DAEMON_LAYERS = ["config", "store", "report", "launch", "train", "node", "cluster", "cli"]

MAY_INCLUDE = TOP_LEVEL | {
    f"daemon/{layer}": [*TOP_LEVEL, *(f"daemon/{lower}" for lower in DAEMON_LAYERS[:height])]
    for height, layer in enumerate(DAEMON_LAYERS)
}
PRODUCT = [*TOP_LEVEL, "daemon"]
SOURCE_SUFFIXES = {".h", ".cpp", ".cu", ".cuh"}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')


def layer_of(path: str) -> str | None:
    """Returns the layer of a path from the root, or None if the path is in no layer."""
    if ".." in Path(path).parts:
        return None
    return next((layer for layer in MAY_INCLUDE if path.startswith(f"{layer}/")), None)


def problems_in(path: str, text: str) -> Iterator[str]:
    layer = layer_of(path)
    if layer is None:
        yield f"{path}: this file is in no layer. Move it into one of {', '.join(MAY_INCLUDE)}"
        return
    allowed = [*MAY_INCLUDE[layer], layer]
    for number, line in enumerate(text.splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        opening, header = include.groups()
        is_library_header = opening == "<" and header.split("/")[0] not in PRODUCT
        if not is_library_header and layer_of(header) not in allowed:
            yield (
                f"{path}:{number}: {layer} may not include {header}. "
                f"It may include only paths that begin with {', '.join(allowed)}"
            )


def main(root: Path) -> int:
    problems = [
        problem
        for folder in PRODUCT
        for file in sorted((root / folder).rglob("*"))
        if file.suffix in SOURCE_SUFFIXES
        for problem in problems_in(str(file.relative_to(root)), file.read_text())
    ]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(Path(*sys.argv[1:])))
