"""The page of `compare`."""

from functools import partial

from countwise import pl
from countwise.pipeline.comparison import Comparison
from countwise.report.environment import template
from countwise.report.figures import pictures

_DIAGNOSED = 4


def render_comparison(found: Comparison, command: str) -> str:
    """One HTML page that needs no network. `command` is what follows the recommendation."""
    ranking, drawings = found.ranking, {}
    if len(ranking):
        shown = dict.fromkeys(
            [*filter(None, [found.method]), next(iter(found.portraits)), *ranking["method"]]
        )
        diagnostics = [d for name in shown if (d := found.portraits[name].diagnostics)][:_DIAGNOSED]
        drawings = {
            "scores": partial(pl.method_scores, found),
            "maps": partial(pl.method_maps, found),
            "diagnostics": partial(pl.diagnostics, diagnostics),
        }
    return template("comparison.html").render(
        found=found,
        command=command,
        rows=ranking.astype(object).where(ranking.notna(), None).to_dict("records"),
        figures=pictures(drawings),
    )
