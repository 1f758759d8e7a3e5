"""Checks the layout of the sources: includes run one way, and no two structs share a tag."""

import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

listed = ["git", "ls-files", "*.c", "*.h", "*.cu", "*.cuh", ":!tests", ":!examples"]
uses: dict[str, set[str]] = defaultdict(set)
definitions: dict[str, list[str]] = defaultdict(list)
for path in map(Path, subprocess.check_output(listed, text=True).split()):
    text = path.read_text()
    for included in map(Path, re.findall(r'^#include "(.+/.+)"', text, re.MULTILINE)):
        # Between top-level folders, and between the folders within one.
        depth = 1 if path.parts[0] != included.parts[0] else 2
        source, target = ("/".join(p.parent.parts[:depth]) for p in (path, included))
        if source != target and source.count("/") == target.count("/"):
            uses[source].add(target)
    for tag in re.findall(r"^(?:typedef )?struct (cvy_\w+) \{", text, re.MULTILINE):
        definitions[tag].append(str(path))

faults = [f"struct {tag} is in {files}" for tag, files in definitions.items() if len(files) > 1]
try:
    graphlib.TopologicalSorter(uses).prepare()
except graphlib.CycleError as error:
    faults.append("folders include each other: " + " <- ".join(error.args[1]))
sys.exit("\n".join(faults) or None)
