"""What is timed. A row is written NAME/SIZE, in bytes such as 8B or 64K, or as a plain count."""

import os
from dataclasses import dataclass

UNITS = {"B": 1, "K": 1 << 10, "M": 1 << 20}


@dataclass
class Group:
    rows: list[str]
    ranks: int = 2
    threads: str = "single"
    network: str = ""
    interface: str = "c"
    tolerates_deaths: bool = False

    @property
    def mode(self) -> str:
        if self.tolerates_deaths:
            return "ulfm"
        is_crowded = self.ranks > len(os.sched_getaffinity(0))
        return self.network or ("crowded" if is_crowded and self.rows else "node")


def argument(row: str, scale: float) -> str:
    """The row as the programs take it, with a count of doubles."""
    name, _, size = row.partition("/")
    count = int(size[:-1]) * UNITS[size[-1]] // 8 if size[-1:] in UNITS else int(size or 1)
    return f"{name}={count and max(1, int(count * scale))}"


def rows(names: str, sizes: str = "") -> list[str]:
    return [f"{name}/{size}".rstrip("/") for name in names.split() for size in sizes.split() or [""]]


SMALL = rows("pingpong/8B stream/8B halo/512B allreduce/8B")
HEADLINE = {
    "p2p": Group(
        rows("pingpong", "8B 256B 4K 64K 1M 32M")
        + rows("pingpong-used/64K pingpong-used/1M pingpong-alloc-mem/1M anysource/8B")
        + rows("stream/8B stream/1K stream/64K halo/512B halo/32K halo-persistent/512B deep-queue/2048")
    ),
    "type": Group(rows("strided/2K strided/512K face/96 particles/8192 scattered/8192")),
    "coll": Group(
        rows("allreduce", "8B 8K 1M 32M")
        + rows("barrier iallreduce/8B iallreduce/1M reduce/64K reduce_scatter/64K bcast/8B bcast/1M")
        + rows("allgather/1K alltoall/1K alltoall/256K")
    ),
    "object": Group(rows("comm-dup comm-split type-commit/1024 win-create/8K")),
    "rma": Group(
        rows("put-allocated/8B put-created/8B get-created/64K add-allocated/8K add-created/8K")
        + rows("counter-allocated counter-created fenced-put/1K locked-put/8B")
    ),
    "io": Group(rows("write-fine/4M read-fine/4M write-coarse/16M read-coarse/16M open-close")),
    "threads": Group(SMALL, threads="multiple"),
    "crowded": Group(
        rows("halo/512B halo/32K barrier allreduce/8B allreduce/1M bcast/1M alltoall/1K comm-split"),
        ranks=4 * len(os.sched_getaffinity(0)),
    ),
    "tcp": Group(SMALL + rows("pingpong/1M stream/64K allreduce/1M"), network="tcp"),
    "launch-2": Group([]),
    "launch-16": Group([], ranks=16),
}

PLAIN = "bcast gather scatter allgather alltoall reduce allreduce reduce_scatter scan neighbor_alltoall"
VARIED = (
    "gatherv scatterv allgatherv alltoallv alltoallw allreduce_user reduce_scatterv exscan "
    "neighbor_allgather neighbor_allgatherv neighbor_alltoallv neighbor_alltoallw"
)
EVERY = f"{PLAIN} {VARIED}".split()
SIZES = "0B 16B 48B 512B 2K 8K 9K 16K 24K 48K 96K 160K 256K 384K 2M 8M 64M 256M"
LANGUAGE = rows("sendrecv exchange allreduce", "8B 4K 1M")
OVERLAP = rows("overlapped-exchange overlapped-allreduce overlapped-alltoall", "1M 8M")
NEW_TYPES = "make-indexed make-gapped make-struct pack-new-indexed pack-new-gapped pack-new-struct"
WIDE = {
    "sizes": Group(rows("pingpong sendrecv allreduce", SIZES)),
    "modes": Group(
        rows("ssend bsend test-loop probe-loop mprobe partitioned", "8B 16K 1M")
        + rows("overlap/64K overlap/4M waitany/100 waitany/4000")
        + rows("vain-test vain-testany vain-probe self/8B")
    ),
    "polling": Group(rows("test-loop probe-loop", "8B 64K"), ranks=HEADLINE["crowded"].ranks),
    "threaded": Group(rows("threaded", "8B 64K"), threads="multiple"),
    "blocking": Group(rows(" ".join(EVERY), "8B 4K 512K")),
    "used": Group(rows("sendrecv-used alltoall-used allgather-used allreduce-used bcast-used", "4K 96K 2M")),
    "overlap": Group(OVERLAP),
    "overlap-tcp": Group(OVERLAP, network="tcp"),
    "nonblocking": Group(["ibarrier"] + rows(" ".join(f"i{name}" for name in EVERY), "8B 512K")),
    "persistent": Group(["barrier-init"] + rows(" ".join(f"{name}-init" for name in EVERY), "8B 512K")),
    **{f"{ranks}-ranks": Group(["barrier"] + rows(PLAIN, "8B 64K"), ranks) for ranks in (3, 5, 32)},
    "windows": Group(rows("put-dynamic get-dynamic posted-put", "8B 4K 1M")),
    "files": Group(rows("write-at read-at iwrite-at write-shared write-ordered", "512B 1M")),
    "new-types": Group(rows(NEW_TYPES, "4 64 4096")),
    "growth": Group(rows("deep-queue many-blocks", "1000 10000") + rows("many-comms", "100 1000")),
    "fabric": Group(HEADLINE["tcp"].rows, network="ofi"),
    **{abi: Group(SMALL + rows("pingpong/1M self/8B"), interface=abi) for abi in ("standard", "openmpi")},
    **{module: Group([*LANGUAGE, "self/8B"], interface=module) for module in ("fortran", "f08")},
    "rust": Group(LANGUAGE, interface="rust"),
    # What the Rust rows cost in C. A Rust program always has MPI_THREAD_MULTIPLE.
    "rust-in-c": Group(LANGUAGE, threads="multiple"),
    "python": Group(LANGUAGE + rows("pickled", "8B 1M"), interface="python"),
}
RECOVERY = Group(rows("revoke agree shrink pingpong/8B allreduce/8B"), tolerates_deaths=True)
GROUPS = HEADLINE | WIDE | {"recovery": RECOVERY}
