"""Where a reader says what it chose or left out."""

from anndata import AnnData

INPUT_KEY = "countwise_input"


def noted(adata: AnnData, *notes: str) -> AnnData:
    """`adata`, with these sentences added to its notes."""
    if notes:
        adata.uns.setdefault(INPUT_KEY, {}).setdefault("notes", []).extend(notes)
    return adata
