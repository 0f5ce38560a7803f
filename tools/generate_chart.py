"""Draws docs/speed-ups.svg from the output of `crosswave bench` that docs/figures holds.

    python tools/generate_chart.py              # from the stored figures
    python tools/generate_chart.py RUN.json...  # store compact copies of these first, under the same names

Files from one device share a panel. Where two have a job, the one whose name sorts last counts.
"""

import argparse
import json
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

DOCS = Path(__file__).parents[1] / "docs"
FIGURES, CHART = DOCS / "figures", DOCS / "speed-ups.svg"

_KEPT = "job", "group", "correct", "seconds", "flops", "bytes_moved", "peers"
_WIDTH, _MARGIN, _ROW = 980, 16, 34
_LEFT, _RIGHT = 330, 770
_LEAST, _MOST = 0.125, 16
"""The ends of the axis. A job beyond one is drawn there, as a ring."""
_COLUMNS = {"mean": 832, "lowest": 888, "slower": 964}
_AHEAD, _BEHIND, _INK, _FAINT = "#1f6fb4", "#d4590f", "#1f2328", "#666d75"
_LONGEST_LABEL = 52


class Group(NamedTuple):
    name: str
    peer: str
    speed_ups: dict[str, float]


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def compact(report: dict[str, Any]) -> str:
    """The same form, with a line for each job, and without what the times imply."""
    suites = []
    for name, suite in report["suites"].items():
        jobs = ({key: _rounded(job[key]) for key in _KEPT if job.get(key)} for job in suite["jobs"])
        lines = ",\n".join(map(json.dumps, jobs))
        suites.append(f'{json.dumps(name)}: {{"jobs": [\n{lines}\n]}}')
    head = json.dumps({key: value for key, value in report.items() if key != "suites"})
    return head.removesuffix("}") + ', "suites": {\n' + ",\n".join(suites) + "\n}}\n"


def _groups(reports: Iterable[dict[str, Any]]) -> Iterator[Group]:
    """Of the jobs that were right and had a peer."""
    found: dict[str, dict[str, Any]] = {}
    for report in reports:
        for suite, contents in report["suites"].items():
            for job in contents["jobs"]:
                if job.get("correct") and job.get("peers"):
                    name = f"{suite}: {job['group']}" if job.get("group") else suite
                    found.setdefault(name, {})[job["job"]] = job
    for name, jobs in found.items():
        best = Counter(min(job["peers"], key=job["peers"].get) for job in jobs.values())
        speed_ups = {title: min(job["peers"].values()) / job["seconds"] for title, job in jobs.items()}
        yield Group(name, " or ".join(peer for peer, _ in best.most_common()), speed_ups)


def _x(speed_up: float) -> float:
    share = math.log(min(max(speed_up, _LEAST), _MOST) / _LEAST, _MOST / _LEAST)
    return round(_LEFT + share * (_RIGHT - _LEFT), 1)


def _colour(speed_up: float) -> str:
    return _AHEAD if speed_up >= 1 else _BEHIND


def _figure(speed_up: float) -> str:
    """A loss is never rounded up to a draw."""
    return f"{min(speed_up, 0.99) if speed_up < 1 else speed_up:.2f}"


def _element(tag: str, contents: str = "", **attributes: Any) -> str:
    spelled = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f"<{tag}{spelled}>{contents}</{tag}>" if contents else f"<{tag}{spelled}/>"


def _text(words: str, x: float, y: float, **attributes: Any) -> str:
    return _element("text", escape(words), x=x, y=y, **attributes)


def _label(words: str) -> str:
    return words if len(words) <= _LONGEST_LABEL else words[: _LONGEST_LABEL - 3] + "..."


def _row(group: Group, top: int) -> Iterator[str]:
    middle, speed_ups = top + _ROW // 2, list(group.speed_ups.values())
    yield _element("path", d=f"M{_MARGIN} {top}H{_WIDTH - _MARGIN}", stroke="#e3e6ea")
    yield _text(_label(group.name), _MARGIN, middle - 2)
    yield _text(_label(f"beside {group.peer}"), _MARGIN, middle + 11, fill=_FAINT, font_size=10)
    for number, (job, speed_up) in enumerate(sorted(group.speed_ups.items(), key=lambda pair: pair[1])):
        # Neighbours on the axis take different heights, so that they do not hide each other.
        y = middle + (0, -5, 5, -10, 10)[number % 5]
        paint = "fill" if _LEAST <= speed_up <= _MOST else "stroke"
        style = {"fill": "none", paint: _colour(speed_up), "opacity": 0.7}
        title = _element("title", escape(f"{job}: {_figure(speed_up)}"))
        yield _element("circle", title, cx=_x(speed_up), cy=y, r=3, **style)
    mean, lowest = statistics.geometric_mean(speed_ups), min(speed_ups)
    yield _element("path", d=f"M{_x(mean)} {middle - 12}v24", stroke=_INK, stroke_width=2)
    slower = sum(each < 1 for each in speed_ups)
    cells = (_figure(mean), mean), (_figure(lowest), lowest), (f"{slower} of {len(speed_ups)}", lowest)
    for (words, judged), x in zip(cells, _COLUMNS.values(), strict=True):
        yield _text(words, x, middle + 4, fill=_colour(judged), text_anchor="end")


def _panel(heading: str, groups: list[Group], top: int) -> tuple[list[str], int]:
    """Its elements, and where it ends."""
    first = top + 46
    bottom = first + _ROW * len(groups)
    parts = [
        _text(heading, _MARGIN, top + 16, font_size=14, font_weight="bold"),
        _element("path", d=f"M{_LEFT} {first}H{_x(1)}V{bottom}H{_LEFT}z", fill="#fdf3ec"),
        *(_text(name, x, first - 8, fill=_FAINT, text_anchor="end") for name, x in _COLUMNS.items()),
    ]
    for power in range(round(math.log2(_LEAST)), round(math.log2(_MOST)) + 1):
        x, tick = _x(2**power), f"{2**power}" if power >= 0 else f"1/{2**-power}"
        parts.append(_element("path", d=f"M{x} {first}V{bottom}", stroke="#e3e6ea" if power else _FAINT))
        parts += (_text(tick, x, y, fill=_FAINT, text_anchor="middle") for y in (first - 8, bottom + 16))
    for number, group in enumerate(groups):
        parts += _row(group, first + _ROW * number)
    return parts, bottom + 36


def draw(reports: Iterable[dict[str, Any]]) -> str:
    by_heading: dict[str, list[dict[str, Any]]] = {}
    for report in reports:
        by_heading.setdefault(f"{report['device']}, with {report['peer']}", []).append(report)
    title = "Speed-up: the fastest peer's time over Crosswave's"
    key = "Dots are jobs, rings those beyond the axis, and bars geometric means. Left of 1, Crosswave is slower."
    parts = [
        _text(title, _MARGIN, 28, font_size=17, font_weight="bold"),
        _text(key, _MARGIN, 48, fill=_FAINT),
    ]
    height = 62
    for heading, own in by_heading.items():
        panel, height = _panel(heading, list(_groups(own)), height)
        parts += panel
    background = _element("rect", width=_WIDTH, height=height, fill="white")
    contents = "\n".join(["", _element("title", escape(title)), background, *parts, ""])
    size = {"width": _WIDTH, "height": height, "viewBox": f"0 0 {_WIDTH} {height}"}
    font = {"font_family": "Helvetica, Arial, sans-serif", "font_size": 12, "fill": _INK}
    return _element("svg", contents, xmlns="http://www.w3.org/2000/svg", **size, **font) + "\n"


def stored() -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in sorted(FIGURES.glob("*.json"))]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="*", type=Path, help="files from `crosswave bench --output`")
    FIGURES.mkdir(exist_ok=True)
    for run in parser.parse_args().runs:
        (FIGURES / f"{run.stem}.json").write_text(compact(json.loads(run.read_text())))
    CHART.write_text(draw(stored()))


if __name__ == "__main__":
    main()
