"""Intel's own benchmark binaries, under its launcher and under Tutti's."""

import re
from collections.abc import Iterator
from pathlib import Path

from mpis import Mpi, peer
from results import Results, Row

OPTIONS = ["-iter", "300,10", "-time", "0.3"]
# None is a power of two, which an MPI may have been tuned for.
SIZES = [25 << power >> 1 for power in range(19)]
TIME_COLUMNS = ["t_pure[usec]", "t_max[usec]", "t[usec]"]
RUNS = 9
SOURCES = Path(__file__).resolve().parent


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
                yield (name, str(size)), 1000 * float(words[column])


def add(results: Results, mpi: Mpi, output: str) -> None:
    """Each benchmark's part of the output lies between two hops."""
    _, *parts = re.split(r"^# Hop (\d+)$", output, flags=re.MULTILINE)
    for before, part, after in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        for row, nanoseconds in times(part):
            results.add(row, mpi.name, nanoseconds, [float(before), float(after)])


def report(tutti: Mpi, work: Path, scale: float) -> None:
    intel, sizes, hops = peer("intel"), work / "sizes", work / "hops.so"
    intel.install()
    sources = [SOURCES / "hops.c", SOURCES / "rows/hop.c"]
    intel.run(["mpicc", "-O2", "-shared", "-fPIC", *sources, "-o", hops], "node", work, 60)
    # The reductions need whole floats.
    sizes.write_text("".join(f"{max(1, int(size * scale) // 4) * 4}\n" for size in SIZES))
    command = ["env", f"LD_LIBRARY_PATH={intel.prefix}/lib", "mpirun", "-n", 2, "env", f"LD_PRELOAD={hops}"]
    for program in ["IMB-MPI1", "IMB-NBC", "IMB-RMA"]:
        results, job = Results(None), [*command, intel.prefix / "bin" / program, *OPTIONS, "-msglen", sizes]
        for mpi in [intel, tutti] * RUNS:
            add(results, mpi, mpi.run(job, "node", work, 120))
        for placement in ["near", "far"]:
            print(f"{program:10}{placement:6}{results.summary(list(results.batches), placement)}", flush=True)
