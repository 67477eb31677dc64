"""Whether a list of names is of cells or of genes."""

import re
from collections.abc import Sequence

_NAMES_TO_INSPECT = 200
_CELL = re.compile(r"[ACGT]{10,}|(?i:^(cell|barcode|bc|well|spot|sample)[ _.-]?\d+$)")
# Ensembl, FlyBase, WormBase, TAIR, yeast and NCBI, or a numbered placeholder.
_GENE_ID = re.compile(
    r"(?<![A-Za-z])(ENS[A-Z]*[GT]\d{11}|FBgn\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5}|LOC\d{6,})"
    r"|^Y[A-P][LR]\d{3}[WC]|(?i:^gene[ _.-]?\d+$)"
)
# Genes that nearly every animal data set or panel has. A genome's name may come first.
_SYMBOL = re.compile(
    r"(?i)(?:^|_)(ACTB|GAPDH|MALAT1|B2M|TMSB4X|EEF1A1|FTH1|FTL1?|PTPRC|VIM|EPCAM|PECAM1|COL1A1"
    r"|CD3[DE]|CD8A|CD14|CD19|CD74|MS4A1|NKG7|LYZ2?|GFAP|SNAP25|GAD[12]|SOX2|MKI67"
    r"|RP[LS]\d\d?A?|MT[-:.](?:CO[123]|ND[1-6]|CYT-?B|ATP[68]))$"
)
# One could be a sample that is named after its knock-out.
_FEWEST_SYMBOLS = 2


def are_gene_ids(names: Sequence[str]) -> bool:
    """Whether most of the names are database IDs of genes."""
    return _mostly(_GENE_ID, names)


def gene_evidence(names: Sequence[str]) -> int:
    """Positive if these name genes, negative if cells, and 0 if they do not tell."""
    if _mostly(_CELL, names):
        return -2
    if are_gene_ids(names):
        return 2
    # Cells may carry the name of a guide's target, so symbols are the weaker sign.
    symbols = {found[1].upper() for name in names if (found := _SYMBOL.search(name))}
    return int(len(symbols) >= _FEWEST_SYMBOLS)


def _mostly(pattern: re.Pattern[str], names: Sequence[str]) -> bool:
    sample = names[:: max(len(names) // _NAMES_TO_INSPECT, 1)]
    return 2 * sum(pattern.search(name) is not None for name in sample) > len(sample)
