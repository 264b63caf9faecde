"""Readers for GraphML and NetworkX's node-link JSON."""

import io
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gcbm_toolkit.core.contracts import Reader
from gcbm_toolkit.core.dataset import ReadOptions, Records, already_parsed
from gcbm_toolkit.data.cells import plain_label
from gcbm_toolkit.data.convert import raw_graph
from gcbm_toolkit.data.raw_graphs import RawGraph, assemble
from gcbm_toolkit.data.text import open_text, read_bytes, suffix_of
from gcbm_toolkit.errors import DataError


class GraphMLReader(Reader):
    """A file of one or more graphs, or a folder of such files. Graph attributes are the columns."""

    suffixes = (".graphml",)

    def read(self, path: Path, options: ReadOptions) -> Iterator[Records]:
        from networkx.readwrite import graphml

        files = sorted(file for file in path.iterdir() if suffix_of(file) == ".graphml") if path.is_dir() else [path]
        raws, attributes = [], []
        for file in files:
            content = io.BytesIO(read_bytes(file))
            try:
                graphs = list(graphml.GraphMLReader()(path=content))
            except Exception as error:  # NetworkX lets XML, key and value errors through.
                raise DataError(f"{file} is not valid GraphML: {error}") from error
            for graph in graphs:
                for _, data in graph.nodes(data=True):
                    data.update({**graph.graph.get("node_default", {}), **data})
                for *_, data in graph.edges(data=True):
                    data.update({**graph.graph.get("edge_default", {}), **data})
                raws.append(raw_graph(graph))
                attributes.append({"file": file.name, **graph.graph} if path.is_dir() else graph.graph)
        yield _records(raws, attributes, options)


class NodeLinkReader(Reader):
    """One node-link object, a list of them (bare or under a key), or one on each line."""

    suffixes = (".json", ".jsonl", ".ndjson")

    def read(self, path: Path, options: ReadOptions) -> Iterator[Records]:
        with open_text(path, options.encoding) as file:
            items = _graph_objects(file.read().lstrip("\ufeff"), path)
        yield _records([_from_node_link(item) for item in items], [_attributes(item) for item in items], options)


def _graph_objects(text: str, path: Path) -> list:
    decoder, documents, position = json.JSONDecoder(), [], 0
    try:
        while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
            document, position = decoder.raw_decode(text, position)
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from error
    items = documents[0] if len(documents) == 1 else documents
    if isinstance(items, dict):
        lists = [value for value in items.values() if isinstance(value, list)]
        items = lists[0] if "nodes" not in _folded(items) and len(lists) == 1 else [items]
    if not isinstance(items, list) or not any("nodes" in _folded(item) for item in items):
        raise DataError(f"{path} holds no node-link graph: an object with 'nodes', and 'edges' or 'links'.")
    return items


def _folded(item: Any) -> dict:
    return {key.strip().casefold(): value for key, value in item.items()} if isinstance(item, dict) else {}


def _from_node_link(item: Any) -> RawGraph | str:
    parts = _folded(item)
    try:
        nodes = [_folded(node) for node in parts["nodes"]]
        edges = [_folded(edge) for edge in parts["edges" if "edges" in parts else "links"] or []]
        return RawGraph.of(
            [(plain_label(node.pop("id", place)), node) for place, node in enumerate(nodes)],
            [(plain_label(edge.pop("source")), plain_label(edge.pop("target")), edge) for edge in edges],
        )
    except DataError as fault:
        return str(fault)
    except (KeyError, TypeError):
        return "not a node-link graph with 'nodes', and 'edges' or 'links' that have a source and a target"


def _attributes(item: Any) -> dict:
    inner = _folded(item).get("graph")
    outer = {k: v for k, v in item.items() if k.casefold() not in ("directed", "multigraph")} if _folded(item) else {}
    return {**outer, **(inner if isinstance(inner, dict) else {})}


def _records(raws: list[RawGraph | str], attributes: list[dict], options: ReadOptions) -> Records:
    graphs, faults, notes = assemble(raws, options)
    spelling: dict[str, str] = {}
    rows = [
        {
            spelling.setdefault(name.strip().casefold(), name.strip()): str(value)
            for name, value in row.items()
            if isinstance(value, str | int | float)
        }
        for row in attributes
    ]
    columns = list(spelling.values())
    cells = [[row.get(column, "") for column in columns] for row in rows]
    places = list(range(1, len(raws) + 1))
    return Records(columns, cells, places, partial(already_parsed, graphs, faults), unit="graph", notes=notes)
