"""Timing several implementations alternately, and printing Markdown tables of the results."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(contenders: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    """Return each implementation's seconds in each repeat. They alternate, so that other load affects them alike."""
    rounds = [{name: seconds(work) for name, work in contenders.items()} for _ in range(repeats)]
    return {name: [times[name] for times in rounds] for name in contenders}


def ratios(numerators: Iterable[float], denominators: Iterable[float]) -> list[float]:
    return [numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True)]


def spread(values: Iterable[float], scale: float = 1) -> str:
    """Format the median and the range."""
    values = [scale * value for value in values]
    middle = statistics.median(values)
    digits = max(0, 2 - math.floor(math.log10(abs(middle) or 1)))
    extremes = f" ({min(values):,.{digits}f} to {max(values):,.{digits}f})" if len(values) > 1 else ""
    return f"{middle:,.{digits}f}{extremes}"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    print("|---" * len(titles) + "|")
