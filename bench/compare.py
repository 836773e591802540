"""Times Tutti beside MPICH, Open MPI, MVAPICH and Intel MPI, in turn. `make bench` runs it.

A row's ratio is the fastest peer's median time over Tutti's. Exits 1 if Tutti fails a row.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import growth
import intel
import programs
from chart import draw
from groups import GROUPS, HEADLINE, WIDE, argument
from mpis import PEERS, Mpi, install_wheels, peer, tutti
from results import Results, Row

SOURCES = Path(__file__).resolve().parent / "rows"
WORK = SOURCES.parents[1] / "build/bench"
SECONDS_A_JOB = 60
SECONDS_A_BUILD = 1800
# These have no rows, and print their own results.
STUDIES: dict[str, Callable[[Mpi, float], None]] = {
    "intel": lambda mpi, scale: intel.report(mpi, WORK, scale),
    "programs": lambda mpi, _: programs.report(mpi, WORK),
    "tenfold": lambda mpi, _: growth.report(mpi, WORK),
}


def build(mpi: Mpi, interface: str) -> list[object] | None:
    """The command that runs the rows. In the ABIs that a peer lacks, it runs its own."""
    if interface == "python":
        if not (WORK / "python").exists():
            install_wheels(WORK / "python", ["mpi4py"])
        library = mpi.prefix / ("lib/libmpi.so.40" if mpi.name == "openmpi" else "lib/libmpi.so.12")
        return ["env", f"MPI4PY_LIBMPI={library}", WORK / "python/bin/python", SOURCES / "rows.py"]
    if interface == "rust":
        return build_rust(mpi)
    if mpi.is_tutti and interface == "openmpi":
        return build(peer("openmpi"), "c")
    compiler, sources = "mpicc", sorted(SOURCES.glob("*.c"))
    is_f08 = interface == "f08"
    if interface == "fortran" or is_f08:
        compiler, sources = "mpif90", [SOURCES / "rows.f90"]
    elif mpi.is_tutti and interface == "standard":
        compiler = "mpicc_abi"
    program, wrapper = WORK / f"{mpi.name}-{'f08' if is_f08 else compiler}", mpi.prefix / "bin" / compiler
    if wrapper.exists() and (
        not program.exists() or any(is_newer(it, program) for it in [wrapper, *sources])
    ):
        options = ["-O2", "-w", "-pthread", "-fallow-argument-mismatch", f"-Wl,-rpath,{mpi.prefix}/lib"]
        options += ["-cpp", "-ffree-line-length-none", *["-DF08"] * is_f08] if compiler == "mpif90" else []
        program.unlink(missing_ok=True)
        mpi.run([wrapper, *sources, *options, "-o", program], "node", WORK, SECONDS_A_JOB)
    return [program] if program.exists() else None


def build_rust(mpi: Mpi) -> list[object] | None:
    """Tutti's rows use this checkout's crate. The peers' use rsmpi, which needs libclang."""
    target = WORK / f"{mpi.name}-rust"
    command = ["env", f"MPICC={mpi.prefix}/bin/mpicc", "cargo", "build", "--release", "--target-dir", target]
    command += ["--features", "tutti" if mpi.is_tutti else "mpi"]
    mpi.run(command, "node", SOURCES.parent / "rust", SECONDS_A_BUILD)
    program = target / "release/rows"
    libraries = [] if mpi.is_tutti else ["env", f"LD_LIBRARY_PATH={mpi.prefix}/lib"]
    return [*libraries, program] if program.exists() else None


def is_newer(one: Path, other: Path) -> bool:
    return one.stat().st_mtime > other.stat().st_mtime


@dataclass
class Contest:
    mpis: list[Mpi]
    scale: float
    milliseconds: float
    results: Results

    def hop(self) -> float:
        """For the jobs that take none themselves."""
        own = self.mpis[-1]
        command = ["mpirun", "-n", 2, *(build(own, "c") or []), "single", 0, "barrier=1"]
        return float(own.run(command, "node", WORK, SECONDS_A_JOB).split()[2])

    def take_turn(self, mpi: Mpi, name: str, rows: list[Row]) -> None:
        group = GROUPS[name]
        program = build(mpi, group.interface) if group.mode in mpi.modes else None
        left = {argument(row[1], self.scale): row for row in rows}
        while program and left:
            command = ["mpirun", "-n", group.ranks, *program, group.threads, self.milliseconds]
            before, began = self.hop(), time.perf_counter()
            output = mpi.run(command + (list(left) if group.rows else []), group.mode, WORK, SECONDS_A_JOB)
            elapsed, around = time.perf_counter() - began, [before, self.hop()]
            if "finished" in output and not group.rows:
                self.results.add(rows[0], mpi.name, 1e9 * elapsed, around)
            found = [
                match for match in re.findall(r"^(\S+=\d+) (.+)$", output, re.MULTILINE) if match[0] in left
            ]
            for label, words in found:
                if words == "WRONG":
                    self.results.wrong.add((left[label], mpi.name))
                else:
                    nanoseconds, *hops = map(float, words.split())
                    self.results.add(left[label], mpi.name, nanoseconds, hops if any(hops) else around)
            # A job that ends early has crashed or hung in the next row, and goes on after that one.
            undone = [it for it in left.items() if it[0] not in dict(found)]
            left = {} if "finished" in output else dict(undone[1:])

    def run(self, name: str, rows: list[Row], rounds: int, retries: int) -> None:
        for turn in range(rounds + retries):
            for mpi in self.mpis:
                wanted = [row for row in rows if turn < rounds or self.results.lacks(row, mpi.name)]
                self.take_turn(mpi, name, wanted)


def compare(names: list[str], options: argparse.Namespace) -> int:
    peers = [mpi for mpi in PEERS if mpi.name in options.peers.split(",")]
    if options.baseline:
        prefix, *settings = options.baseline
        peers = [tutti(Path(prefix), "baseline", dict(setting.split("=", 1) for setting in settings))]
    for mpi in peers:
        mpi.install()
    contest = Contest(
        [*peers, tutti(options.prefix)], options.scale, options.milliseconds, Results(options.cores)
    )
    results, columns = contest.results, [mpi.name for mpi in contest.mpis]
    print(f"{'cores':>49}" + "".join(f"{name:>10}" for name in columns))
    groups = {
        name: [(name, row) for row in GROUPS[name].rows or ["hello"] if re.search(options.rows, row)]
        for name in names
    }
    for name, rows in groups.items():
        contest.run(name, rows, options.rounds, options.retries)
        print("".join(results.line(row, columns) + "\n" for row in rows), end="", flush=True)
    every = [row for rows in groups.values() for row in rows]
    for name, rows in [*groups.items(), ("all", every)]:
        print(f"{name:12} {results.summary(rows)}")
    # The same rows under both, since the groups differ far more than the placements do.
    in_both = [row for row in every if results.ratio(row, "near") and results.ratio(row, "far")]
    for placement in ["near", "far"] if in_both else []:
        print(f"{placement:12} {results.summary(in_both, placement)}")
    if options.chart:
        ratios = {name: list(filter(None, map(results.ratio, rows))) for name, rows in groups.items()}
        options.chart.write_text(draw({name: found for name, found in ratios.items() if found}))
    failed = [row for row in every if "tutti" not in results.batches[row] or (row, "tutti") in results.wrong]
    for row in failed:
        print(f"Tutti has failed {'/'.join(row)}")
    return int(bool(failed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="an installed Tutti")
    parser.add_argument(
        "--groups", default="headline", help=f"all, headline, wide, or any of {','.join(STUDIES | GROUPS)}"
    )
    parser.add_argument("--rows", default="", help="only those that this regular expression finds")
    parser.add_argument("--peers", default=",".join(mpi.name for mpi in PEERS))
    parser.add_argument(
        "--baseline",
        nargs="+",
        metavar=("PREFIX", "NAME=VALUE"),
        help="another Tutti, or the same with other settings, in place of the peers",
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--rounds", type=int, default=2, help="the turns that each MPI gets")
    parser.add_argument("--retries", type=int, default=5, help="the most further turns, to match placements")
    parser.add_argument("--cores", choices=["near", "far"], help="retries until they have been so placed")
    parser.add_argument("--milliseconds", type=float, default=10, help="the length of a batch")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    options = parser.parse_args()
    sets = {"headline": list(HEADLINE), "wide": list(WIDE), "all": [*GROUPS, *STUDIES]}
    names = [name for word in options.groups.split(",") for name in sets.get(word, [word])]
    if unknown := set(names) - GROUPS.keys() - STUDIES.keys():
        parser.error(f"there is no group {unknown.pop()}")

    WORK.mkdir(parents=True, exist_ok=True)
    for name in filter(STUDIES.__contains__, names):
        STUDIES[name](tutti(options.prefix), options.scale)
    names = [name for name in names if name in GROUPS]
    return compare(names, options) if names else 0


if __name__ == "__main__":
    sys.exit(main())
