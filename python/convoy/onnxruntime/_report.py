"""Reads the provider's report, and says for people what it took."""

import collections
import re
from pathlib import Path
from typing import NamedTuple

_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "\\": "\\"}
_SHOWN_REASONS = 12


class Node(NamedTuple):
    part: int  # 0 if it was left to ONNX Runtime
    op: str
    name: str
    output: str
    why: str


class Report:
    def __init__(self, path: Path) -> None:
        nodes: dict[tuple[str, str], Node] = {}
        self.graphs: dict[int, str] = {}
        self.plans: dict[int, str] = {}  # each part's latest
        for line in path.read_bytes().decode(errors="replace").split("\n")[:-1]:
            kind, part, *fields = (
                re.sub(r"\\(.)", lambda found: _ESCAPES[found[1]], field)
                for field in line.split("\t")
            )
            if kind == "node":  # the provider may be asked about a node again
                node = Node(int(part), *fields)
                nodes[node.name, node.output] = node
            else:
                (self.graphs if kind == "graph" else self.plans)[int(part)] = fields[0]
        self.nodes = list(nodes.values())
        self.taken = [node for node in self.nodes if node.part]
        self.left = [node for node in self.nodes if not node.part]

    def summary(self) -> list[str]:
        parts = len({node.part for node in self.taken})
        lines = [
            f"Convoy took {len(self.taken)} of {len(self.nodes)} nodes, in {parts} "
            + ("part" if parts == 1 else "parts")
        ]
        lines += [f"  {_counted(self.taken)}"] if self.taken else []
        groups = collections.defaultdict(list)
        for node in self.left:
            groups["Convoy has no such operator" if _is_foreign(node) else node.why].append(node)
        # A convolution that was left matters most.
        ranked = sorted(groups.items(), key=lambda g: (not _convolves(g[1]), -len(g[1])))
        lines += ["It left"] if ranked else []
        lines += [f"  {_counted(nodes)}: {why}" for why, nodes in ranked[:_SHOWN_REASONS]]
        if rest := [node for _, nodes in ranked[_SHOWN_REASONS:] for node in nodes]:
            lines.append(f"  {_counted(rest)}: for other reasons, which --nodes shows")
        return lines

    def listing(self) -> list[str]:
        return [
            f"{node.op} {node.name or node.output}: " + (node.why or f"part {node.part}")
            for node in self.nodes
        ]


def _is_foreign(node: Node) -> bool:
    return node.why.startswith("Convoy has no ")


def _convolves(nodes: list[Node]) -> bool:
    return any("Conv" in node.op for node in nodes)


def _counted(nodes: list[Node]) -> str:
    counts = collections.Counter(node.op for node in nodes).most_common()
    return ", ".join(f"{count} {op}" for op, count in counts)
