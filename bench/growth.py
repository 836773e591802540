"""How Tutti's time and memory grow with ten times the size."""

from pathlib import Path
from statistics import median

from mpis import Mpi

SIZES = {"message": 2_500_000, "requests": 10_000, "blocks": 100_000, "communicators": 10_000}
RUNS = 9


def report(tutti: Mpi, work: Path) -> None:
    program = work / "growth"
    tutti.run(["mpicc", "-O2", Path(__file__).resolve().with_suffix(".c"), "-o", program], "node", work, 60)
    for kind, usual in SIZES.items():
        for size in (usual, 10 * usual):
            runs = [
                tutti.run(["mpirun", "-n", 2, program, kind, size], "node", work, 60) for _ in range(RUNS)
            ]
            seconds, kibibytes = (median(map(float, it)) for it in zip(*map(str.split, runs), strict=True))
            print(f"{kind:14}{size:11,}{1000 * seconds:9.2f} ms{kibibytes / 1024:8.2f} MiB", flush=True)
