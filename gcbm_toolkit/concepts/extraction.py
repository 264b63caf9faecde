"""Run several extractors together, and read counts and locations off their occurrences."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from pandas import factorize
from scipy import sparse

from gcbm_toolkit.concepts.smarts import checked_smarts
from gcbm_toolkit.core.arrays import offsets_of, positions, ranges, tally
from gcbm_toolkit.core.concepts import Concept, ConceptTable, keys_of
from gcbm_toolkit.core.contracts import Extractor
from gcbm_toolkit.core.graphs import GraphSet
from gcbm_toolkit.core.occurrences import Occurrences, Wanted

# A SMARTS is checked on at most this many training molecules.
MOST_CHECKED = 3000


@dataclass(frozen=True)
class Extraction:
    extractors: list[Extractor]
    height: int

    def occurrences(self, graphs: GraphSet, wanted: Wanted | None = None) -> Iterator[Occurrences]:
        for extractor in self.extractors:
            for found in extractor.extract(graphs, self.height, wanted):
                if len(found.keys) and (wanted is None or found.family in wanted.families):
                    yield found

    def table(self, graphs: GraphSet) -> ConceptTable:
        """Count every key in every graph."""
        families: dict[str, tuple[int, int, float]] = {}
        blocks, keys, codes = zip(*(self._part_table(part, families) for part in graphs.chunks()), strict=True)
        all_keys, first, merged = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
        columns = np.split(merged.astype(np.int32), offsets_of(list(map(len, keys)))[1:-1])
        widened = [
            sparse.csr_array((block.data, own.take(block.indices), block.indptr), (block.shape[0], len(all_keys)))
            for block, own in zip(blocks, columns, strict=True)
        ]
        return ConceptTable(
            sparse.vstack(widened, format="csr"),
            all_keys,
            np.concatenate(codes)[first],
            tuple(families),
            np.array([level for _, level, _ in families.values()], dtype=np.int16),
            np.array([complexity for _, _, complexity in families.values()]),
        )

    def _part_table(
        self, part: GraphSet, families: dict[str, tuple[int, int, float]]
    ) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """The counts, their sorted keys and each key's family. New families are added to `families`."""
        keys, codes = [np.empty(0, np.uint64)], [np.empty(0, np.int16)]
        owners, places = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
        for found in self.occurrences(part):
            place, distinct = factorize(found.keys)
            family = families.setdefault(found.family, (len(families), found.level, found.complexity))
            owners.append(found.graph_indices())
            places.append(np.add(place, sum(map(len, keys)), dtype=np.int32))
            keys.append(distinct)
            codes.append(np.full(len(distinct), family[0], dtype=np.int16))
        ordered, column_of = np.unique(np.concatenate(keys), return_inverse=True)
        family_codes = np.empty(len(ordered), dtype=np.int16)
        family_codes[column_of] = np.concatenate(codes)
        columns = column_of.astype(np.int32).take(np.concatenate(places))
        return tally(np.concatenate(owners), columns, (len(part), len(ordered))), ordered, family_codes

    def matches(
        self, graphs: GraphSet, concepts: list[Concept]
    ) -> Iterator[tuple[Occurrences, np.ndarray, np.ndarray]]:
        """Per family: its occurrences, and pairs of (occurrence index, index into `concepts`)."""
        keys = keys_of(concepts)
        wanted = Wanted(frozenset(concept.family for concept in concepts), frozenset(keys.tolist()))
        # One key can serve several concepts, with different thresholds.
        order = np.argsort(keys, kind="stable")
        distinct, starts, uses = np.unique(keys[order], return_index=True, return_counts=True)
        for found in self.occurrences(graphs, wanted):
            slots = positions(distinct, found.keys)
            hits = np.flatnonzero(slots >= 0)
            slots = slots[hits]
            yield found, np.repeat(hits, uses[slots]), order[ranges(starts[slots], uses[slots])]

    def counts(self, graphs: GraphSet, concepts: list[Concept]) -> np.ndarray:
        """Graphs by concepts: how often each concept's substructure occurs."""
        parts = []
        for part in graphs.chunks():
            cells = [np.empty(0, dtype=np.int64)]
            for found, hits, columns in self.matches(part, concepts):
                cells.append(found.graph_indices()[hits].astype(np.int64) * len(concepts) + columns)
            totals = np.bincount(np.concatenate(cells), minlength=len(part) * len(concepts))
            parts.append(totals.reshape(len(part), len(concepts)).astype(np.int32))
        return np.concatenate(parts)

    def anchored(self, graphs: GraphSet, concepts: list[Concept]) -> sparse.csr_array:
        """Nodes by concepts: how many occurrences are anchored at each node."""
        parts = []
        for part in graphs.chunks():
            nodes, owners = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=np.int64)]
            for found, hits, columns in self.matches(part, concepts):
                sizes = np.diff(found.offsets)[hits]
                nodes.append(found.anchors[ranges(found.offsets[hits], sizes)])
                owners.append(np.repeat(columns, sizes))
            parts.append(tally(np.concatenate(nodes), np.concatenate(owners), (part.n_nodes, len(concepts))))
        return sparse.vstack(parts, format="csr")

    def covered(self, graphs: GraphSet, concepts: list[Concept]) -> sparse.csr_array:
        """Nodes by concepts: whether the node lies in an occurrence."""
        parts = []
        for part in graphs.chunks():
            nothing = sparse.csr_array((part.n_nodes, len(concepts)), dtype=np.int32)
            covers = (
                found.cover(hits, columns, len(concepts)) for found, hits, columns in self.matches(part, concepts)
            )
            parts.append(sum(covers, nothing) > 0)
        return sparse.vstack(parts, format="csr")

    def described(self, graphs: GraphSet, table: ConceptTable, concepts: list[Concept]) -> list[Concept]:
        """Give each concept a description and an example, from the smallest graph that holds it."""
        columns = positions(table.keys, keys_of(concepts))
        by_size = np.argsort(graphs.sizes, kind="stable")
        holders = table.counts[:, columns][by_size].tocsc()
        holders.sort_indices()
        examples = graphs[by_size[np.unique(holders.indices[holders.indptr[:-1]])]]
        result = list(concepts)
        for found, hits, places in self.matches(examples, concepts):
            order = np.argsort(found.graph_indices()[hits], kind="stable")
            for place, first in zip(*np.unique(places[order], return_index=True), strict=True):
                hit, at_least = hits[order[first]], concepts[place].at_least
                suffix = {0: "", 1: ", present"}.get(at_least, f", at least {at_least} times")
                result[place] = replace(
                    concepts[place], description=found.describe(hit) + suffix, example=found.pattern(hit)
                )
        return result

    def with_smarts(self, graphs: GraphSet, table: ConceptTable, concepts: list[Concept]) -> list[Concept]:
        """Add a SMARTS to each concept for which one matches exactly the real occurrences."""
        if len(graphs) > MOST_CHECKED:
            # An even sample, and some holders of every concept, however rare.
            keys = keys_of(concepts)
            holders = table.counts[:, positions(table.keys, keys)].tocsc()
            some = [
                holders.indices[start:stop][:10]
                for start, stop in zip(holders.indptr, holders.indptr[1:], strict=False)
            ]
            graphs = graphs[
                np.unique(np.concatenate([np.linspace(0, len(graphs) - 1, MOST_CHECKED, dtype=int), *some]))
            ]
        molecules = [graphs.molecule(index) for index in range(len(graphs))]
        smarts = {
            key: checked_smarts(found, key, molecules)
            for found, hits, _ in self.matches(graphs, concepts)
            for key in np.unique(found.keys[hits]).tolist()
        }
        return [replace(concept, smarts=smarts.get(concept.key)) for concept in concepts]
