"""Some of the rows through mpi4py, with the arguments and the output of main.c. It does not measure hops."""

import sys
from array import array
from collections.abc import Callable

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
PEER = WORLD.rank ^ 1


def batch(operation: Callable[[], object], reps: int) -> float:
    WORLD.Barrier()
    began = MPI.Wtime()
    for _ in range(reps):
        operation()
    return float(WORLD.allreduce(MPI.Wtime() - began, MPI.MAX))


def measure(label: str, seconds: float) -> None:
    name, count = label.split("=")
    src, dst = array("d", [WORLD.rank + 1]) * int(count), array("d", [0]) * int(count)

    def pickled() -> None:
        dst[:] = WORLD.sendrecv(src, PEER, source=PEER)

    operations: dict[str, Callable[[], object]] = {
        "sendrecv": lambda: WORLD.Sendrecv(src, PEER, recvbuf=dst, source=PEER),
        "exchange": lambda: MPI.Request.Waitall([WORLD.Irecv(dst, PEER), WORLD.Isend(src, PEER)]),
        "allreduce": lambda: WORLD.Allreduce(src, dst),
        "pickled": pickled,
    }
    reps = 1
    while batch(operations[name], reps) < seconds / 2:
        reps *= 2
    results = [f"{1e9 * batch(operations[name], reps) / reps:.1f}" for _ in range(5)]
    if WORLD.rank == 0:
        is_wrong = set(dst) != {3 if name == "allreduce" else 2}
        print("\n".join(f"{label} {result}" for result in results + ["WRONG"] * is_wrong), flush=True)


for label in sys.argv[3:]:
    measure(label, float(sys.argv[2]) / 1000)
if WORLD.rank == 0:
    print("finished")
