"""The times that have been taken, and the ratios between them.

A virtual machine's cores are sometimes near, with one cache, and sometimes far, which changes every time severalfold.
So a row compares only batches that were taken in one placement.
"""

from collections import defaultdict
from statistics import geometric_mean, median

# A cache line takes about 50 ns between near cores, and 250 between far ones.
NEAR_NS = 130
Row = tuple[str, str]


class Results:
    def __init__(self, wanted: str | None) -> None:
        self.wanted = wanted
        self.batches: dict[Row, dict[str, dict[str, list[float]]]] = defaultdict(dict)
        self.wrong: set[tuple[Row, str]] = set()

    def add(self, row: Row, mpi: str, nanoseconds: float, hops: list[float]) -> None:
        near = {hop < NEAR_NS for hop in hops}
        placement = "moved" if len(near) > 1 else "far" if False in near else "near"
        self.batches[row].setdefault(mpi, defaultdict(list))[placement].append(nanoseconds)

    def placement(self, row: Row) -> str:
        """The one that is wanted, or else the one that most MPIs have batches in."""
        if self.wanted:
            return self.wanted
        return max(("near", "far"), key=lambda it: sum(bool(own[it]) for own in self.batches[row].values()))

    def lacks(self, row: Row, mpi: str, placement: str = "") -> bool:
        return mpi in self.batches[row] and not self.batches[row][mpi][placement or self.placement(row)]

    def time(self, row: Row, mpi: str, placement: str = "") -> float | None:
        batches = self.batches[row].get(mpi, {}).get(placement or self.placement(row))
        return median(batches) if batches and (row, mpi) not in self.wrong else None

    def ratio(self, row: Row, placement: str = "") -> float | None:
        """The fastest peer's time over Tutti's."""
        times = {mpi: self.time(row, mpi, placement) for mpi in self.batches[row]}
        own, peers = times.pop("tutti", None), list(filter(None, times.values()))
        is_mixed = any(self.lacks(row, mpi, placement) for mpi in self.batches[row])
        return min(peers) / own if own and peers and not is_mixed else None

    def line(self, row: Row, mpis: list[str]) -> str:
        times, ratio = "".join(f"{show(self.time(row, mpi)):>10}" for mpi in mpis), self.ratio(row)
        return f"{'/'.join(row):44}{self.placement(row):>5}{times}" + (f"{ratio:9.2f}x" if ratio else "")

    def summary(self, rows: list[Row], placement: str = "") -> str:
        ratios = {row: ratio for row in rows if (ratio := self.ratio(row, placement))}
        if not ratios:
            return "nothing to compare"
        worst, behind = min(ratios, key=ratios.__getitem__), sum(ratio < 1 for ratio in ratios.values())
        return (
            f"mean {geometric_mean(ratios.values()):5.2f}x, median {median(ratios.values()):5.2f}x, "
            f"{behind} of {len(ratios)} rows behind, worst {'/'.join(worst)} {ratios[worst]:.2f}x"
        )


def show(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return "-"
    power = sum(nanoseconds >= 1000**it for it in (1, 2, 3))
    value = nanoseconds / 1000**power
    return f"{value:.{0 if value >= 100 else 1}f} {('ns', 'us', 'ms', 's')[power]}"
