"""Intel's own benchmark binaries, under its launcher and under Tutti's."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median

from mpis import Mpi, peer

OPTIONS = ["-iter", "300,10", "-time", "0.3"]
# None is a power of two, which an MPI may have been tuned for.
SIZES = [25 << power >> 1 for power in range(19)]
TIME_COLUMNS = ["t_pure[usec]", "t_max[usec]", "t[usec]"]
RUNS = 3
Row = tuple[str, int]


def times(output: str) -> Iterator[tuple[Row, float]]:
    """Those of each benchmark and size. Messages of no bytes are left out."""
    name, columns = "", list[str]()
    for line in output.splitlines():
        words = line.split()
        if line.startswith("# Benchmarking"):
            name = words[2]
        elif "MODE:" in line:
            name = f"{name.split()[0]} {words[-1]}"
        elif "#repetitions" in words:
            columns = words
        elif words and words[0].isdigit() and len(words) == len(columns):
            size = int(words[0]) if columns[0] == "#bytes" else 1
            column = next((columns.index(it) for it in TIME_COLUMNS if it in columns), None)
            if size and column and words[column][0].isdigit() and float(words[column]):
                yield (name, size), float(words[column])


def report(tutti: Mpi, work: Path, scale: float) -> None:
    intel, sizes = peer("intel"), work / "sizes"
    intel.install()
    # The reductions need whole floats.
    sizes.write_text("".join(f"{max(1, int(size * scale) // 4) * 4}\n" for size in SIZES))
    options = [*OPTIONS, "-msglen", sizes]
    for program in ["IMB-MPI1", "IMB-NBC", "IMB-RMA"]:
        command = ["env", f"LD_LIBRARY_PATH={intel.prefix}/lib", "mpirun", "-n", 2]
        theirs, ours = defaultdict[Row, list[float]](list), defaultdict[Row, list[float]](list)
        for mpi, taken in [(intel, theirs), (tutti, ours)] * RUNS:
            output = mpi.run([*command, intel.prefix / "bin" / program, *options], "node", work, 120)
            for row, time in times(output):
                taken[row].append(time)
        ratios = [median(theirs[row]) / median(ours[row]) for row in theirs.keys() & ours.keys()]
        behind = sum(ratio < 1 for ratio in ratios)
        print(
            f"{program:12} mean {geometric_mean(ratios):5.2f}x, {behind} of {len(ratios)} rows behind",
            flush=True,
        )
