"""Builds the C project into the wheel, and generates cffi's declarations from convoy.h.

CONVOY_CONFIGURE_FLAGS adds flags to configure. CONVOY_BUILD_DIR names a configured build folder to
use instead of a new one.
"""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from cffi import FFI
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def declarations(header: str) -> str:
    """The header as cffi can read it: no C++ wrapper, and only the macros that are numbers."""
    header = re.sub(r"#ifdef __cplusplus.*?#endif", "", header, flags=re.DOTALL)
    header = re.sub(r"^#(?!define \w+ \d+\b).*$", "", header, flags=re.MULTILINE)
    return header.replace("CONVOY_API", "")


def configure(source: Path, scratch: Path) -> Path:
    """Configures a copy, since autoconf refuses a source folder that is itself configured."""
    copy, build = scratch / "source", scratch / "build"
    unwanted = ("build", "build-*", ".*", "config.status", "*.o", "*.lo", "*.la")
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns(*unwanted))
    if not (copy / "configure").exists():
        subprocess.run(["autoreconf", "--install"], cwd=copy, check=True)
    build.mkdir()
    flags = shlex.split(os.environ.get("CONVOY_CONFIGURE_FLAGS", ""))
    subprocess.run([copy / "configure", "--disable-static", *flags], cwd=build, check=True)
    return build


def install(build: Path, stage: Path) -> dict[Path, str]:
    """Gives the installed files that the wheel needs, with their places in it."""
    subprocess.run(["make", f"-j{len(os.sched_getaffinity(0))}"], cwd=build, check=True)
    subprocess.run(["make", "install-strip", f"DESTDIR={stage}"], cwd=build, check=True)
    # The library goes under the name by which the ONNX Runtime plug-in asks for it.
    (library,) = stage.rglob("libconvoy.so.0")
    wanted = {library.resolve(): f"convoy/lib/{library.name}"}
    wanted |= {file: "convoy/bin/convoy" for file in stage.rglob("bin/convoy")}
    return wanted | {
        so: f"convoy/lib/convoy/{so.name}" for so in library.parent.glob("convoy/*.so")
    }


class NativeBuild(BuildHookInterface[Any]):
    """Adds the library, its modules and the program."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("Convoy has no editable install: use pip install without -e")
        self.scratch = tempfile.TemporaryDirectory()
        source, scratch = Path(self.root), Path(self.scratch.name)
        ready = os.environ.get("CONVOY_BUILD_DIR")
        files = install(Path(ready) if ready else configure(source, scratch), scratch / "stage")

        ffi = FFI()
        ffi.cdef(declarations((source / "include/convoy.h").read_text()))
        ffi.cdef((source / "python/dlpack.cdef").read_text())
        ffi.set_source("convoy._declarations", None)
        ffi.emit_python_code(str(scratch / "declarations.py"))
        files[scratch / "declarations.py"] = "convoy/_declarations.py"

        build_data["force_include"].update({str(file): place for file, place in files.items()})
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
