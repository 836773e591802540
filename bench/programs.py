"""Whole jobs of Debian's programs: under their own MPI, under Tutti, and with each of its tools."""

import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from mpis import OPEN_MPI_ANYWHERE, Mpi
from timer import DEBIAN_LIBRARIES, SONAMES, Timer, Times, comparison

INPUTS = Path(__file__).resolve().parent / "inputs"
GRIDS = {2: (1, 2), 8: (2, 4)}
SERIAL = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TUTTI_PROFILE_FILE": "profile.html"}
DEBIAN = Mpi("debian", Path("/usr"), {"node": {}}, OPEN_MPI_ANYWHERE)
# The runs of each kind of job.
SHORT_RUNS = {2: 3, 8: 1}
TIMED_RUNS = 5
TOOL_RUNS = {"": 6, "--profile": 6, "--check": 2, "--record run.recording": 2}


@dataclass
class Problem:
    """The values that the inputs leave open."""

    steps: int
    order: int
    points: int
    # Of ScaLAPACK's matrices and their blocks. Its tester has memory for an order of 950.
    orders: list[int]
    blocks: list[int]


SHORT = Problem(steps=100, order=600, points=4, orders=[57, 200], blocks=[16])
# Each program takes a little over a second on 2 ranks.
LONG = Problem(steps=200, order=1450, points=12, orders=list(range(650, 850, 10)), blocks=[16, 32])


@dataclass
class Program:
    name: str
    packages: list[str]
    family: str
    command: str
    # What the output of a job that has worked contains.
    proof: str

    def launcher(self, mpi: Mpi) -> list[str]:
        return ["mpirun" if mpi.is_tutti else f"mpirun.{self.family}"]


PROGRAMS = [
    Program("LAMMPS", ["lammps"], "openmpi", "lmp -in melt.in -log none", r"-4\.622(36|62)"),
    Program("HPC Challenge", ["hpcc"], "openmpi", "hpcc", "Success=1"),
    Program(
        "Quantum ESPRESSO",
        ["quantum-espresso", "quantum-espresso-data"],
        "openmpi",
        "pw.x -in silicon.in",
        r"! +total energy += +-15\.844[57]",
    ),
    *(
        Program(
            f"ScaLAPACK, {family}",
            ["scalapack-mpi-test"],
            family,
            f"{DEBIAN_LIBRARIES}/scalapack/{family}-tests/xdlu",
            r" 0 tests completed and failed.*\n +0 tests skipped",
        )
        for family in SONAMES
    ),
]


@dataclass
class Jobs:
    work: Path
    ranks: int
    problem: Problem

    def __post_init__(self) -> None:
        """Puts the inputs there."""
        rows, columns = GRIDS[self.ranks]
        values = vars(self.problem) | {"rows": rows, "columns": columns}
        for name, items in (("orders", self.problem.orders), ("blocks", self.problem.blocks)):
            values |= {name: " ".join(map(str, items)), f"count_of_{name}": len(items)}
        for path in INPUTS.iterdir():
            (self.work / path.name).write_text(path.read_text().format_map(values))
        lines = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text().splitlines()
        lines[5], lines[10], lines[11] = map(str, (self.problem.order, rows, columns))
        (self.work / "hpccinf.txt").write_text("\n".join(lines))

    def seconds(self, mpi: Mpi, program: Program, options: list[str]) -> float:
        results = self.work / "hpccoutf.txt"
        results.write_text("")
        launch = [*program.launcher(mpi), "-n", str(self.ranks), *options]
        command = ["env", *map("=".join, SERIAL.items()), *launch, *program.command.split()]
        began = time.perf_counter()
        output = mpi.run(command, "node", self.work, 120)
        elapsed = time.perf_counter() - began
        if not re.search(program.proof, output + results.read_text()):
            raise SystemExit(f"{program.name} has failed under {' '.join(launch)}")
        return elapsed

    def times(self, mpi: Mpi, program: Program, timer: Timer) -> Times:
        self.seconds(mpi, program, timer.start(self.ranks))
        return timer.read(self.ranks)


def report_whole_jobs(tutti: Mpi, work: Path) -> None:
    print(f"{'Short jobs':28}{'its own':>10}{'tutti':>10}")
    for ranks, runs in SHORT_RUNS.items():
        jobs = Jobs(work, ranks, SHORT)
        for program in PROGRAMS:
            turns = [[jobs.seconds(mpi, program, []) for mpi in (DEBIAN, tutti)] for _ in range(runs)]
            own, ours = map(median, zip(*turns, strict=True))
            print(f"{program.name:20}{ranks} ranks {own:8.3f} s{ours:8.3f} s", flush=True)


def report_time_in_mpi(tutti: Mpi, work: Path) -> None:
    print(f"\n{'Time in MPI, 2 ranks':28}{'its own':>13}{'tutti':>13}")
    jobs, mpis = Jobs(work, 2, SHORT), [(DEBIAN, DEBIAN_LIBRARIES), (tutti, tutti.prefix / "lib/tutti")]
    timers = {
        family: [
            (mpi, Timer(libraries, family, work / f"timer-{mpi.name}-{family}")) for mpi, libraries in mpis
        ]
        for family in SONAMES
    }
    for program in PROGRAMS:
        own, ours = list[Times](), list[Times]()
        for _ in range(TIMED_RUNS):
            for runs, (mpi, timer) in zip((own, ours), timers[program.family], strict=True):
                runs.append(jobs.times(mpi, program, timer))
        print(f"{program.name:28}{comparison(own, ours)}", flush=True)


def report_tools(tutti: Mpi, work: Path) -> None:
    """Each run with a tool is compared with the plain run of its turn, since the machine's speed drifts."""
    tools = list(filter(None, TOOL_RUNS))
    print(f"\n{'Long jobs, 2 ranks':28}{'tutti':>10}" + "".join(f"{it.split()[0]:>10}" for it in tools))
    jobs = Jobs(work, 2, LONG)
    # The tools cost the same in every family.
    for program in (it for it in PROGRAMS if it.family == "openmpi"):
        turns = [
            {way: jobs.seconds(tutti, program, way.split()) for way, runs in TOOL_RUNS.items() if turn < runs}
            for turn in range(TOOL_RUNS[""])
        ]
        costs = [median(turn[tool] / turn[""] - 1 for turn in turns if tool in turn) for tool in tools]
        plain = median(turn[""] for turn in turns)
        print(f"{program.name:28}{plain:8.3f} s" + "".join(f"{it:+10.1%}" for it in costs), flush=True)


def report(tutti: Mpi, work: Path) -> None:
    packages = {package for program in PROGRAMS for package in program.packages}
    subprocess.run([INPUTS.parents[1] / ".ci/prepare", *packages], check=True, stdout=subprocess.DEVNULL)
    for part in (report_whole_jobs, report_time_in_mpi, report_tools):
        part(tutti, work)
