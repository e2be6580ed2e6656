"""Runs clang-tidy on each file that has not already passed with the same contents.

Usage, from the root of a checkout that has been built:
  python -m linting.tidy CLANG_TIDY CACHE_FOLDER FILE...

When a file passes, the cache gets an entry that lists the digest of every header that it read. The
entry's name is the digest of the file, its compiler flags, the checks and clang-tidy's version.
A failure is never cached.
"""

import functools
import hashlib
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

BUILD = Path("build")
UNUSED_ENTRY_LIFETIME_SECONDS = 30 * 24 * 3600
EXTRA_FLAGS = [
    # clang-tidy must see the system's headers, as the build does, and not those of conda.
    "--no-default-config",
    "--sysroot=/",
    "--gcc-toolchain=/usr",
    f"--target={platform.machine()}-linux-gnu",
    # libstdc++ 12 uses what it deprecates.
    "-Wno-deprecated-declarations",
    # This prints each header that is read, after one dot for each level of nesting.
    "-H",
]
HEADER_LINE = re.compile(r"^\.+ (.*)\n", re.MULTILINE)
COUNT_LINE = re.compile(r"^.* generated\.\n", re.MULTILINE)


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "missing"


def without_precompiled_header(command: str) -> list[str]:
    """Clang cannot read GCC's precompiled header, and leaving it out shows missing includes."""
    plain = re.sub(r" (-include level\d\.h|-fpch-deps)\b", "", command)
    return [word for word in shlex.split(plain) if Path(word).name != "ccache"]


def entries_for_sources(entry: dict[str, str]) -> list[dict[str, Any]]:
    """A unity build's entry gives one for each file in it, so that each is checked by itself."""
    arguments = without_precompiled_header(entry["command"])
    sources = [entry["file"]]
    if re.search(r"-unity\d+\.cpp$", entry["file"]):
        included = re.findall(r"#include<(.*)>", (BUILD / entry["file"]).read_text())
        sources = [os.path.normpath(source) for source in included]
    return [
        {
            "directory": entry["directory"],
            "file": source,
            "arguments": [source if word == entry["file"] else word for word in arguments],
        }
        for source in sources
    ]


class CachedTidy:
    def __init__(self, program: str, cache: Path) -> None:
        self.program, self.cache = program, cache
        self.version = subprocess.check_output([program, "--version"], text=True)
        self.database = BUILD / "tidy"
        commands = json.loads((BUILD / "compile_commands.json").read_text())
        entries = [entry for command in commands for entry in entries_for_sources(command)]
        self.flags = {entry["file"]: entry["arguments"] for entry in entries}
        for folder in (cache, self.database):
            folder.mkdir(parents=True, exist_ok=True)
        (self.database / "compile_commands.json").write_text(json.dumps(entries))

    def entry_for(self, file: str) -> Path:
        inputs = [self.version, EXTRA_FLAGS, file, self.flags.get(f"../{file}")]
        inputs += [digest_of(Path(file)), digest_of(Path(".clang-tidy"))]
        return self.cache / hashlib.sha256(json.dumps(inputs).encode()).hexdigest()

    def has_passed(self, file: str) -> bool:
        entry = self.entry_for(file)
        if not entry.exists():
            return False
        entry.touch()
        headers = json.loads(entry.read_text())
        return all(digest_of(BUILD / header) == digest for header, digest in headers.items())

    def passes(self, file: str) -> bool:
        command = [self.program, "-p", str(self.database), "--quiet", file]
        command += [f"--extra-arg={flag}" for flag in EXTRA_FLAGS]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            notes = COUNT_LINE.sub("", HEADER_LINE.sub("", result.stderr))
            print(result.stdout + notes, end="", flush=True)
            return False
        headers = {name: digest_of(BUILD / name) for name in HEADER_LINE.findall(result.stderr)}
        with tempfile.NamedTemporaryFile("w", dir=self.cache, delete=False) as draft:
            json.dump(headers, draft)
        Path(draft.name).replace(self.entry_for(file))
        return True

    def remove_unused_entries(self) -> None:
        for entry in self.cache.iterdir():
            if entry.stat().st_mtime < time.time() - UNUSED_ENTRY_LIFETIME_SECONDS:
                entry.unlink()


def main(program: str, cache: str, *files: str) -> int:
    tidy = CachedTidy(program, Path(cache))
    changed = [file for file in files if not tidy.has_passed(file)]
    print(f"{len(files) - len(changed)} of {len(files)} files have passed before", flush=True)
    tidy.remove_unused_entries()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(tidy.passes, changed))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
