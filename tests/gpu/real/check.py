"""Checks and times the tree named by the argument on a real GPU. `make gpu-check` runs it.

Exits 2 if there is no GPU, and 1 if a check fails or cannot be made. A missed goal is only reported.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[2] / "build"
WORK = BUILD / "gpu-check"
HEADERS = BUILD / "cuda/nvidia/cuda_runtime/include"
LONGEST = 32 << 20
PEERS = ("openmpi", "mpich")
PEER_SETTINGS = {
    "MPICH_CC": "cc",
    "OMPI_CC": "cc",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
Times = dict[str, float]


def run(
    command: Sequence[object], seconds: int, settings: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    words = ["timeout", "--kill-after=10", str(seconds), *map(str, command)]
    return subprocess.run(words, env=os.environ | settings, capture_output=True, text=True, check=False)


def passes(what: str, command: Sequence[object], **settings: str) -> bool:
    outcome = run(command, 1200, settings)
    print(f"{'FAILED' if outcome.returncode else 'ok':8}{what}", flush=True)
    if outcome.returncode:
        print(outcome.stdout[-3000:] + outcome.stderr[-3000:])
    return outcome.returncode == 0


def install(name: str, *packages: str) -> Path | None:
    """A virtual environment with the packages."""
    home = WORK / name
    run([sys.executable, "-m", "venv", home], 120, {})
    return home if passes(f"install {' '.join(packages)}", [home / "bin/pip", "install", *packages]) else None


def check_arrays(tree: Path, module: str, package: str) -> bool:
    home = install(module, "mpi4py", "numpy", package)
    if home is None:
        return False
    command = [tree / "bin/mpirun", "-n", 3, home / "bin/python", HERE / "arrays.py", module]
    if module == "cupy":
        return passes("mpi4py with CuPy", command)
    allocators = ("backend:native", "expandable_segments:True", "backend:cudaMallocAsync")
    results = [passes(f"mpi4py with PyTorch, {it}", command, PYTORCH_CUDA_ALLOC_CONF=it) for it in allocators]
    return all(results)


def driver_path() -> str:
    """Containers keep the driver where the loader looks and the linker does not."""
    ctypes.CDLL("libcuda.so.1")
    mappings = Path("/proc/self/maps").read_text().splitlines()
    return next(line.split(maxsplit=5)[5] for line in mappings if "/libcuda.so" in line)


def measure(name: str, prefix: Path, longest: int) -> dict[str, Times]:
    """The columns of one MPI. One that crashes on a GPU's memory lacks the rows from there on."""
    program = WORK / f"timings-{name}"
    options = ["-O2", f"-I{HEADERS}", f"-I{HERE.parents[1]}/mpi", driver_path(), "-o", program]
    compiler = [prefix / "bin/mpicc", HERE / "timings.c", *options]
    if not passes(f"build the timings for {name}", compiler, **PEER_SETTINGS):
        return {}
    columns = {}
    for way in ("direct", "by-hand"):
        outcome = run([prefix / "bin/mpiexec", "-n", 2, program, way, longest], 180, PEER_SETTINGS)
        if outcome.returncode:
            print(f"{name} {way} ended with status {outcome.returncode}\n{outcome.stderr[:1000]}")
        rows = (line.split("\t") for line in outcome.stdout.splitlines() if line.count("\t") == 1)
        columns[f"{name} {way}"] = {row: float(time) for row, time in rows if time.replace(".", "").isdigit()}
    return columns


def report(columns: dict[str, Times], longest: int) -> bool:
    """Prints the table and the goals, and tells whether Tutti has done every row."""
    own, ratios = columns.get("tutti direct", {}), []
    rows = {row for times in columns.values() for row in times if not row.startswith("copy")}
    print(f"\n{'microseconds':20}" + "".join(f"{name:>17}" for name in columns) + "  best peer / tutti")
    for row in sorted(rows, key=lambda row: (row.split()[0], int(row.split()[1]))):
        cells = (f"{times[row]:17.1f}" if row in times else f"{'fails':>17}" for times in columns.values())
        peers = [times[row] for name, times in columns.items() if name.startswith(PEERS) and row in times]
        ratio = [min(peers) / own[row]] if peers and row in own else []
        ratios += ratio
        print(f"{row:20}" + "".join(cells) + "".join(f"{it:19.2f}" for it in ratio))
    if ratios:
        print(f"\nGeometric mean over the best peer: {geometric_mean(ratios):.2f} (the goal is 2)")
    if not own or rows - own.keys():
        return False
    share = own[f"copy {longest}"] / own[f"bandwidth {longest}"]
    print(f"Bandwidth at {longest} bytes: {share:.0%} of a copy within one GPU (the goal is 90%)")
    return True


def main() -> int:
    tree = Path(sys.argv[1]).resolve()
    info = run([tree / "bin/tutti", "info"], 120, {}).stdout
    found = info.partition("GPUs")[2].partition("\n  cores")[0].strip()
    if not found.startswith("buffers may be on a GPU") or "Test Double" in found:
        print(f"There is no GPU here, so nothing was checked or timed. tutti info says: {found}")
        return 2
    print(found)
    WORK.mkdir(parents=True, exist_ok=True)
    tests = ["cargo", "test", "-p", "tutti-tests", "--test", "gpu", "--", "--ignored"]
    # PyPI's PyTorch needs a driver of CUDA 13 from 2.11 on.
    has_cuda_13 = int(found.partition("CUDA ")[2].partition(".")[0]) >= 13
    results = [
        HEADERS.exists() or passes("install NVIDIA's header", [BUILD.parent / ".ci/prepare"]),
        passes("the test programs", tests, TUTTI_TEST_PREFIX=str(tree)),
        check_arrays(tree, "cupy", f"cupy-cuda{13 if has_cuda_13 else 12}x[ctk]"),
        check_arrays(tree, "torch", "torch" if has_cuda_13 else "torch<2.11"),
    ]
    columns = measure("tutti", tree, LONGEST)
    for peer in PEERS:
        home = install(peer, peer)
        theirs = measure(peer, home, LONGEST) if home else {}
        results.append(any(theirs.values()))
        columns |= theirs
    return 0 if report(columns, LONGEST) and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
