"""Turns a wheel from `pip wheel .` into one that needs nothing but glibc on the target machine.

    pip install auditwheel patchelf wheel
    python python/tools/portable_wheel.py convoy-*-linux_*.whl wheelhouse

Run it on the Debian or Ubuntu machine that built the wheel: dpkg finds the licences.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# auditwheel renames what it copies. OpenMP keeps its name, so that the loader shares one runtime
# between Convoy and PyTorch, whichever comes first.
OPENMP = "libgomp.so.1"
VENDORS = ("libdnnl.so*", "libcudnn*", "libcuda.so*")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def unpack(wheel: Path, folder: Path) -> Path:
    run_module("wheel", "unpack", wheel, "--dest", folder)
    return next(folder.iterdir())


def pack(tree: Path, folder: Path) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        run_module("wheel", "pack", tree, "--dest-dir", scratch)
        wheel = next(Path(scratch).iterdir())
        folder.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, folder))


def libraries_of(tree: Path) -> dict[str, Path]:
    """The system's files that the program and the library load, by the names that they ask for."""
    listing = output_of("ldd", *tree.glob("convoy/bin/*"), *tree.glob("convoy/lib/*.so*"))
    return {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (/\S+)", listing)}


def copy_licence(library: Path, folder: Path) -> None:
    """Debian's notice, and the full texts that it only refers to."""
    place = f"*/lib/{library.parent.name}/{library.name}"  # /lib or /usr/lib
    package = output_of("dpkg-query", "--search", place).partition(":")[0]
    notice = Path("/usr/share/doc", package, "copyright")
    version = output_of("dpkg-query", "--show", "--showformat=${Source} ${Version}\n", package)
    (folder / package).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(notice, folder / package / "copyright")
    (folder / package / "origin").write_text(f"{package}: {version.splitlines()[0].strip()}\n")
    for text in set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text())):
        shutil.copyfile(text, folder / package / Path(text).name)


def repair(wheel: Path, destination: Path, scratch: Path) -> Path:
    tree = unpack(wheel, scratch / "plain")
    libraries = libraries_of(tree)
    if OPENMP in libraries:  # first, so that auditwheel counts the glibc that it needs
        (tree / "convoy.libs").mkdir()
        shutil.copy(libraries[OPENMP], tree / "convoy.libs" / OPENMP)
    excluded = [f"--exclude={name}" for name in (OPENMP, *VENDORS)]
    with_openmp = pack(tree, scratch / "with_openmp")
    run_module("auditwheel", "repair", *excluded, "--wheel-dir", scratch / "repaired", with_openmp)

    tree = unpack(next((scratch / "repaired").iterdir()), scratch / "whole")
    originals = {name.partition(".so")[0]: path for name, path in libraries.items()}
    for copy in (tree / "convoy.libs").iterdir():
        stem = re.sub(r"(-[0-9a-f]{8})?\.so.*", "", copy.name)
        copy_licence(originals[stem], next(tree.glob("*.dist-info")) / "licenses")
    return pack(tree, destination)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("wheel", type=Path)
    parser.add_argument("destination", type=Path, help="the folder for the new wheel")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(repair(arguments.wheel, arguments.destination, Path(scratch)))


if __name__ == "__main__":
    main()
