"""Sites and subspaces as sentences, tables and pictures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pij._base import formatting
from pij._interventions.sites import Circuit, Site, Subspace
from pij._plots.result import Figures

_LISTED, _SAID = 12, 3


def said(
    sites: Mapping[str, Sequence[Site]],
    circuits: Mapping[str, Circuit],
    subspaces: Mapping[str, Mapping[str, Subspace]],
) -> Iterator[str]:
    """Of the sites that were screened, and of each layer's subspaces."""
    for name, circuit in circuits.items():
        sure = [one for one in sites[name] if one.exact and one.share.low * one.share.high > 0]
        if each := [f"{one.name} ({one.share.value:.0%})" for one in sure[:_SAID]]:
            yield f"The largest shares of the effect of “{name}” are in {formatting.joined(each)}."
        if len(circuit.sites) > 1:
            yield f"Together, {len(circuit.sites)} sites restore {circuit.share.value:.0%} of it."
    for name in dict.fromkeys(name for own in subspaces.values() for name in own):
        found = {layer: own[name] for layer, own in subspaces.items() if own[name].found}
        if any(own[name].other_words is False for own in subspaces.values()):
            yield f"The pairs change too few different words to find a subspace of “{name}”."
            continue
        if not found:
            yield f"No subspace of “{name}” does better than one for arbitrary answers."
            continue
        layer = max(found, key=lambda layer: found[layer].share.value - found[layer].control.value)
        one = found[layer]
        yield (
            f"A subspace of rank {one.basis.shape[1]} in '{layer}' carries {one.share.value:.0%} "
            f"of the effect of “{name}”, where the control has {one.control.value:z.0%}."
        )


def cells(name: str, sites: Sequence[Site]) -> list[list[str]]:
    lines = [[s.name, str(s.share), "patched" if s.exact else "screened"] for s in sites[:_LISTED]]
    return [[f"{name}, in site", "share", ""], *lines]


def subspace_cells(name: str, subspaces: Mapping[str, Subspace]) -> list[list[str]]:
    lines = [
        [layer, *map(str, (one.share, one.control, one.agreement)), "yes" if one.found else "no"]
        for layer, one in subspaces.items()
    ]
    return [[f"{name}, in a subspace of", "share", "control", "agreement", "found"], *lines]


def figures(name: str, sites: Mapping[str, Sequence[Site]]) -> Figures:
    """Blocks by "heads", and parts by positions as "sites". A cell adds up the sites in it."""
    from pij._plots import charts

    def order(site: Site) -> tuple[int, bool, bool, int]:
        return site.block or 0, site.kind == "block", site.kind == "MLP", site.head or 0

    every, drawn = sorted(sites.get(name, ()), key=order), {}
    places = sorted({one.position for one in every}, key=lambda p: (p == -1, str(p).zfill(9)))
    labels = {p: "all" if p is None else "last" if p == -1 else str(p) for p in places}
    heads = [(f"block {s.block}", str(s.head), s) for s in every if s.head is not None]
    parts = [
        (s.part if s.head is None else f"block {s.block}'s heads", labels[s.position], s)
        for s in every
    ]
    grids: dict[str, Any] = {"heads": ("head", heads, [])} if heads else {}
    if every and (len(heads) < len(every) or places != [None]):
        grids["sites"] = "position", parts, [*labels.values()]
    for key, (columns, own, names) in grids.items():
        grid: dict[str, dict[str, float]] = {row: dict.fromkeys(names, 0.0) for row, _, _ in own}
        members: dict[tuple[str, str], list[bool]] = {}
        for row, column, site in own:
            grid[row][column] = grid[row].get(column, 0.0) + site.share.value
            members.setdefault((row, column), []).append(site.exact)
        exact = {cell for cell, each in members.items() if each == [True]}
        summed = "" if len(members) == len(own) else ", added up in each cell"
        title = f"{charts.shortened(name)}: each site's share{summed}"
        drawn[key] = charts.shares(title, columns, grid, exact)
    return drawn
