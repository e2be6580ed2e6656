"""Makes the paths in Meson's unity files relative, so that all checkouts share ccache's objects."""

import os
from pathlib import Path

build = Path(os.environ["MESON_BUILD_ROOT"])
for unity_file in build.glob("**/*.p/*-unity*.cpp"):
    text = unity_file.read_bytes()
    shortened = text.replace(b"<" + os.fsencode(build) + b"/", b"<./")
    if shortened != text:
        unity_file.write_bytes(shortened)
