"""A comparison's differences with their intervals, as an SVG figure."""

from collections.abc import Sequence
from io import StringIO

from reelcap.base.files import output_file, write_result
from reelcap.base.storage import Location
from reelcap.eval.scores import METRIC_TITLES
from reelcap.training.comparisons.table import ComparisonRow

CREATOR = "reelcap compare"
AHEAD, BEHIND, WITHIN_NOISE = "#0072b2", "#d55e00", "#777777"
# Text stays text, and the same rows give the same bytes.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": CREATOR, "text.parse_math": False}


def draw_differences(rows: Sequence[ComparisonRow], scored: str) -> str | None:
    """Return None if no row has a baseline. `scored` says which clips were scored."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    if not (compared := [(row, row.difference or 0, row.interval) for row in rows if row.interval]):
        return None
    with rc_context(_STYLE):  # type: ignore[arg-type]
        axes = (figure := Figure(figsize=(6, 0.4 * len(compared)))).add_axes((0, 0, 0.7, 1))
        axes.axvline(0, color="black", linewidth=0.8)
        for place, (_, difference, (low, high)) in enumerate(compared):
            colour = AHEAD if low > 0 else BEHIND if high < 0 else WITHIN_NOISE
            axes.plot([low, high], [place, place], color=colour, linewidth=2)
            axes.plot(difference, place, "o", color=colour)
            figures = f"{difference:+.1f} ({low:+.1f} to {high:+.1f})"
            axes.text(1.03, place, figures, transform=axes.get_yaxis_transform(), va="center", color=colour)
        axes.set_yticks(range(len(compared)), [f"{row.name} \u2212 {row.against}" for row, *_ in compared])
        axes.set_ylim(len(compared) - 0.5, -0.5)
        axes.set_xlabel(f"Difference in {METRIC_TITLES[rows[0].metric]}, with its 95% interval")
        axes.set_title(scored, loc="left", fontsize="medium")
        axes.spines[["left", "right", "top"]].set_visible(False)
        axes.tick_params(left=False)
        metadata = {"Creator": CREATOR, "Date": None, "Format": None, "Type": None}
        figure.savefig(text := StringIO(), format="svg", bbox_inches="tight", pad_inches=0.2, metadata=metadata)
    return text.getvalue()


def save_figure(figure: str, file: Location) -> None:
    """Raises ReelcapError if that would replace another drawing, or an edited one."""
    write_result(output_file(file, is_ours=lambda head: f"<dc:title>{CREATOR}<".encode() in head), figure.encode())
