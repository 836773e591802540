"""The time that a job spends in MPI, start-up left out. `timer.c` takes it in the same way under every MPI."""

import re
import subprocess
import sysconfig
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median

DEBIAN_LIBRARIES = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")
# For C and for Fortran, by Debian's names.
SONAMES = {
    "openmpi": ["libmpi.so.40", "libmpi_mpifh.so.40"],
    "mpich": ["libmpich.so.12", "libmpichfort.so.12"],
}
ROLES = {"MPI_Init": "STARTS", "MPI_Init_thread": "STARTS", "MPI_Finalize": "ENDS"}
# The timer cannot pass their results on.
FLOATING = {"MPI_Wtime", "MPI_Wtick"}


def c_name(symbol: str) -> str:
    return "MPI_" + symbol[4:].rstrip("_").capitalize()


def functions_of(library: Path) -> list[str]:
    """Those with a profiling twin, which the predefined callbacks lack."""
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    symbols = set(re.findall(r" [TW] (\w+)$", listing, re.MULTILINE))
    named = [it for it in symbols if re.fullmatch(r"MPI_[A-Z][a-z]\w*|mpi_\w*[^_]_", it)]
    return sorted(it for it in named if {"P" + it, "p" + it} & symbols and c_name(it) not in FLOATING)


@dataclass
class Times:
    """By function, for the mean rank."""

    seconds: dict[str, float]
    calls: dict[str, float]

    def total(self) -> float:
        return sum(self.seconds.values())


class Timer:
    """For one family's libraries in one directory. A job that has not loaded those very files aborts."""

    def __init__(self, libraries: Path, family: str, stem: Path) -> None:
        self.library, self.file, table = (stem.with_suffix(it) for it in (".so", ".times", ".h"))
        table.write_text(
            "".join(
                f'FUNCTION("{library}", {name}, {ROLES.get(c_name(name), "WORKS")})\n'
                for library in (libraries / soname for soname in SONAMES[family])
                for name in functions_of(library)
            )
        )
        options = ["-O1", "-foptimize-sibling-calls", "-shared", "-fPIC", f'-DFUNCTIONS="{table}"']
        subprocess.run(["cc", *options, Path(__file__).with_suffix(".c"), "-o", self.library], check=True)

    def start(self, ranks: int) -> list[str]:
        """Gives the words that go between the launcher's and the program's."""
        self.file.write_text("")
        return ["env", f"LD_PRELOAD={self.library}", f"TIMER_FILE={self.file}", f"TIMER_RANKS={ranks}"]

    def read(self, ranks: int) -> Times:
        text = self.file.read_text()
        if text.count("ended\n") != ranks:
            raise SystemExit(f"not all of {ranks} ranks have reached MPI_Finalize under {self.library}")
        nanoseconds, calls = Counter[str](), Counter[str]()
        for symbol, count, time in re.findall(r"^(\w+) (\d+) (-?\d+)$", text, re.MULTILINE):
            nanoseconds[c_name(symbol)] += int(time)
            calls[c_name(symbol)] += int(count)
        return Times(
            {name: time / 1e9 / ranks for name, time in nanoseconds.items()},
            {name: count / ranks for name, count in calls.items()},
        )


def comparison(own: list[Times], tutti: list[Times]) -> str:
    """The medians of some runs and their ratio, and below them the functions in which Tutti loses most."""

    def middle(name: str) -> list[float]:
        return [median(run.seconds.get(name, 0) for run in runs) for runs in (own, tutti)]

    theirs, ours = (median(map(Times.total, runs)) for runs in (own, tutti))
    lines = [f"{theirs * 1e3:10.3f} ms{ours * 1e3:10.3f} ms{theirs / ours:8.2f}x"]
    times = {name: middle(name) for name in tutti[0].seconds}
    for name in sorted(times, key=lambda it: times[it][0] - times[it][1])[:5]:
        before, after = times[name]
        if after - before > ours / 100:
            calls = median(run.calls.get(name, 0) for run in tutti)
            lines.append(f"  {name:26}{before * 1e3:10.3f} ms{after * 1e3:10.3f} ms{calls:12.0f} calls")
    return "\n".join(lines)
