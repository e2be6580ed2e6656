"""Fails if code outside daemon/config looks a flag up by its name, instead of a typed config.

Usage: python -m linting.flag_lookups [ROOT]
"""

import re
import sys
from pathlib import Path

# A row of a table of flags begins with the flag's name.
DEFINITION = re.compile(r'[{(]"(\w+)",')
# These are the methods of Settings, and the function, that take a flag's name.
METHODS = "has|text|integer|real|boolean|path|list|numbers|set|set_number"
LOOKUP = re.compile(rf'(?:[.>](?:{METHODS})|find_flag)\(\s*"(\w+)"')


def main(root: Path = Path()) -> int:
    config = root / "daemon/config"
    tables = config.rglob("*flags.cpp")
    flags = {name for table in tables for name in DEFINITION.findall(table.read_text())}
    problems = [
        f"{file.relative_to(root)}: give --{name} a field in a typed config, and read that"
        for file in sorted((root / "daemon").rglob("*"))
        if file.suffix in {".h", ".cpp"} and config not in file.parents
        for name in LOOKUP.findall(file.read_text())
        if name in flags
    ]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
