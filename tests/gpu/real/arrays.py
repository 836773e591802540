"""Passes the arrays of CuPy or PyTorch, as the argument says, through mpi4py."""

import importlib
import sys
from typing import Any


def main() -> None:
    # In this order, the CUDA driver is loaded after MPI has started.
    mpi: Any = importlib.import_module("mpi4py.MPI")
    library: Any = importlib.import_module(sys.argv[1])
    is_torch = sys.argv[1] == "torch"
    assert "Tutti" in mpi.Get_library_version(), "mpi4py has loaded another MPI"
    world = mpi.COMM_WORLD
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size

    def ramp(count: int, start: int) -> Any:
        where = {"device": "cuda"} if is_torch else {}
        array = library.arange(start, start + count, dtype=library.float64, **where)
        (library.cuda if is_torch else library.cuda.Device()).synchronize()
        return array

    for count in (1, 500, 20_000, 3_000_000):
        own, result = ramp(count, world.rank), ramp(count, -1)
        world.Sendrecv(own, after, recvbuf=result, source=before)
        assert bool((result == ramp(count, before)).all()), f"Sendrecv of {count}"
        world.Allreduce(own, result)
        total = ramp(count, 0) * world.size + sum(range(world.size))
        assert bool((result == total).all()), f"Allreduce of {count}"
        world.Bcast(own, root=0)
        assert bool((own == ramp(count, 0)).all()), f"Bcast of {count}"


if __name__ == "__main__":
    main()
