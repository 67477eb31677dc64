"""Marker genes of each group against the other cells, from the counts alone."""

from dataclasses import dataclass, replace

import numpy as np

from countwise.core.block import Block
from countwise.core.counts import Counts
from countwise.core.groups import block_sums, members
from countwise.core.jit import kernel
from countwise.core.subsample import SubsampledCells
from countwise.steps.depth_strata import MAX_STRATA, depth_strata
from countwise.steps.rank_sums import RankSums, benjamini_hochberg, rank_sums

_PRIOR_MOLECULES = 2.0
_STRATA_IN_ALL = 64


@dataclass(frozen=True)
class Markers:
    """Effects and tests, each groups x genes. `order` lists each group's genes, best first."""

    auc: np.ndarray
    z: np.ndarray
    p_value: np.ndarray
    p_adjusted: np.ndarray
    log2_fold_change: np.ndarray
    detected_in: np.ndarray
    detected_out: np.ndarray
    order: np.ndarray
    compared: np.ndarray
    """For each group, whether it shares a sample with any other cell."""


def find_markers(
    counts: Counts, groups: np.ndarray, genes: np.ndarray, samples: np.ndarray, *, seed: int
) -> Markers:
    """Compare each of two or more groups, coded from 0, with the rest, in a mask of genes.

    Ranks follow depth through the zeros, so the AUC and the test compare cells of one sample and
    like depth, subsampled to the same total. Fold changes and detection rates use all the counts.
    """
    groups = groups.astype(np.int64)
    strata, targets = _strata(counts.margins.cell_totals.clip(1), groups, samples)
    ranks = rank_sums(SubsampledCells(counts, targets, seed).select(genes=genes), groups, strata)
    return _with_effects(counts, groups, genes, samples, ranks, ranks.p_two_sided())


def _strata(
    depth: np.ndarray, groups: np.ndarray, samples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's stratum and the depth it is cut to. A sample of one group has no stratum."""
    strata = np.full(len(depth), -1)
    targets = depth.copy()
    n_strata = 0
    for cells in members(samples):
        present, own = np.unique(groups[cells], return_inverse=True)
        if len(present) > 1:
            # Each stratum costs time for every gene, which hundreds of samples would multiply.
            most = max(2, min(MAX_STRATA, round(_STRATA_IN_ALL * len(cells) / len(depth))))
            levels, depths = depth_strata(depth[cells], own, most)
            strata[cells], targets[cells] = n_strata + levels, depths[levels]
            n_strata += len(depths)
    return strata, targets


def plain_markers(
    counts: Counts,
    groups: np.ndarray,
    genes: np.ndarray,
    samples: np.ndarray,
    *,
    by_detection: bool,
) -> Markers:
    """One-sided tests on the counts as they are, as in countland. Depth is not allowed for."""
    groups = groups.astype(np.int64)
    ranks = rank_sums(counts.select(genes=genes), groups, samples)
    found = _with_effects(counts, groups, genes, samples, ranks, ranks.p_greater())
    if not by_detection:
        return found
    return replace(found, order=np.lexsort((-found.auc, found.detected_out - found.detected_in)))


def _with_effects(
    counts: Counts,
    groups: np.ndarray,
    genes: np.ndarray,
    samples: np.ndarray,
    ranks: RankSums,
    p_value: np.ndarray,
) -> Markers:
    totals, detected_in, detected_out = group_summaries(counts, groups)
    fold_change = log2_fold_change(totals, _expected(counts, groups, samples))[:, genes]
    auc = ranks.auc
    return Markers(
        auc,
        ranks.z,
        p_value,
        benjamini_hochberg(p_value),
        fold_change,
        detected_in[:, genes],
        detected_out[:, genes],
        order=np.lexsort((-fold_change, -auc)),
        compared=ranks.pairs > 0,
    )


def group_summaries(counts: Counts, groups: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each group's total counts, and the detection rates inside it and outside."""
    sizes = np.bincount(groups)[:, None]

    def add(block: Block) -> tuple:
        sums = np.zeros((len(sizes), block.n_genes, 2), np.int64)
        _add_by_group(*block.arrays, groups[block.cells], sums)
        return (sums,)

    totals, detected = np.moveaxis(counts.sum(add, "Adding up groups")[0], 2, 0)
    return totals, detected / sizes, (detected.sum(axis=0) - detected) / (len(groups) - sizes)


def _expected(counts: Counts, groups: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Groups x genes: the totals if each gene had one share of the molecules in each sample."""
    depth = np.zeros((groups.max() + 1, samples.max() + 1))
    np.add.at(depth, (groups, samples), counts.margins.cell_totals)
    shares = depth / depth.sum(axis=0).clip(1)
    if not samples.any():
        return shares * counts.margins.gene_totals

    def add(block: Block) -> tuple:
        present, sums = block_sums(block, block.data, samples)
        return (shares[:, present] @ sums,)

    return counts.sum(add, "Adding up samples")[0]


def log2_fold_change(totals: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The log ratio of a gene's share of the molecules inside each group and outside it.

    Each side's share is a posterior mean under a gamma prior, worth two molecules and centred on
    the `expected` one. That keeps rare genes finite and near 0 and leaves common ones be.
    """
    overall = totals.sum(axis=0)
    inside = (totals + _PRIOR_MOLECULES) / (expected + _PRIOR_MOLECULES)
    outside = (overall - totals + _PRIOR_MOLECULES) / (overall - expected + _PRIOR_MOLECULES)
    return np.log2(inside / outside)


@kernel
def _add_by_group(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, groups: np.ndarray, sums: np.ndarray
) -> None:
    for cell in range(len(indptr) - 1):
        group_sums = sums[groups[cell]]
        for entry in range(indptr[cell], indptr[cell + 1]):
            group_sums[indices[entry], 0] += data[entry]
            group_sums[indices[entry], 1] += 1
