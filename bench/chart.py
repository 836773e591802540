"""The README's chart: a bar for each group's mean ratio, and a dot for each of its rows."""

from math import log2
from statistics import geometric_mean

LEFT, TOP, LINE, DOUBLING = 130, 44, 24, 90
TICKS = (0.5, 1, 2, 4, 8, 16, 32)


def place(ratio: float) -> float:
    return LEFT + DOUBLING * log2(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0])


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def draw(groups: dict[str, list[float]]) -> str:
    width, bottom = place(TICKS[-1]) + 30, TOP + LINE * len(groups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 28}"',
        ' font-family="sans-serif" font-size="13" fill="#1f2430">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, 24, "Speed against the fastest of four other MPIs: each benchmark, and the mean"),
    ]
    for tick in TICKS:
        colour = "#1f2430" if tick == 1 else "#dde1e8"
        parts.append(f'<path d="M{place(tick):.0f} {TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(text(place(tick), bottom + 18, f"{tick}x"))
    for index, (name, ratios) in enumerate(groups.items()):
        y, mean = TOP + LINE * index + LINE // 2, geometric_mean(ratios)
        parts.append(text(LEFT - 10, y + 4, f"{name} {mean:.1f}x", "end"))
        parts.append(f'<path d="M{place(1):.0f} {y}H{place(mean):.0f}" stroke="#9cc3ee" stroke-width="16"/>')
        parts.extend(f'<circle cx="{place(ratio):.0f}" cy="{y}" r="2.5"/>' for ratio in ratios)
    return "\n".join([*parts, "</svg>\n"])
