"""Class colours that colour-blind readers can tell apart (Okabe and Ito's, then Paul Tol's)."""

from collections.abc import Collection

PALETTE = (
    "#009e73", "#d55e00", "#56b4e9", "#f0e442", "#cc79a7", "#0072b2", "#e69f00",
    "#882255", "#44aa99", "#999933", "#332288", "#ddcc77",
)  # fmt: skip
EXCLUDE_COLOUR = "#999999"


def next_colour(taken: Collection[str], suspicious: bool = False) -> str:
    """Return the first colour not yet taken, or start again. Green is never for a disease."""
    allowed = PALETTE[1:] if suspicious else PALETTE
    free = (colour for colour in allowed if colour not in taken)
    return next(free, allowed[len(taken) % len(allowed)])
