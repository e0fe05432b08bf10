"""Reads box plots back from their lines: matplotlib keeps no record of which artists make a box."""

import math
from dataclasses import dataclass
from typing import Any

import numpy
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch

# A plain box is a closed outline of 5 points, a notched one of 11; a patch repeats the last.
_OUTLINE_SIZES = (5, 6, 11, 12)


@dataclass
class Box:
    position: float
    horizontal: bool
    summary: dict[str, Any]


def boxes_among(artists: list[Any]) -> list[Box]:
    """Each box is drawn as its outline, two whiskers, optional caps, the median, an optional mean, and outliers."""
    shapes = [_points(artist) for artist in artists]
    starts = [index for index in range(len(artists)) if _begins_box(shapes[index : index + 3])]
    boxes: dict[float, Box] = {}
    for start, end in zip(starts, [*starts[1:], len(artists)]):
        box = _read_box(artists[start:end], shapes[start:end])
        if box is not None:
            boxes[box.position] = box  # A box drawn over another hides it.
    return list(boxes.values())


def _points(artist: Any) -> Any:
    if isinstance(artist, Line2D):
        return artist.get_xydata()
    if isinstance(artist, PathPatch):
        return artist.get_path().vertices
    return numpy.empty((0, 2))


def _begins_box(shapes: list[Any]) -> bool:
    if len(shapes) < 3:
        return False
    outline, low, high = shapes
    return len(outline) in _OUTLINE_SIZES and len(low) == len(high) == 2 and (outline[0] == outline[-1]).all()


def _read_box(artists: list[Any], shapes: list[Any]) -> Box | None:
    outline, low, high = shapes[:3]
    if len(shapes) < 4 or len(shapes[3]) != 2:
        return None
    # The first cap, or the median, runs across the box even when the whiskers have no length.
    across = 0 if shapes[3][0, 1] == shapes[3][1, 1] else 1
    along, position = 1 - across, float(low[0, across])
    middle = (outline[:, across].min() + outline[:, across].max()) / 2
    if not _all_near([*low[:, across], *high[:, across]], middle):
        return None

    crossbars, markers = [], []
    for artist, points in zip(artists[3:], shapes[3:]):
        if isinstance(artist, Line2D) and artist.get_linestyle() == "None":
            if _all_near(points[:, across], position):
                markers.append(points[:, along])
        elif len(points) == 2 and points[0, along] == points[1, along]:
            crossbars.append(float(points[0, along]))
    has_caps = len(crossbars) >= 3 and crossbars[:2] == [low[1, along], high[1, along]]
    if not crossbars:
        return None
    smallest, largest = float(low[1, along]), float(high[1, along])
    outliers = [float(value) for value in markers[-1] if not smallest <= value <= largest] if markers else []
    summary = {
        "min": smallest,
        "first_quartile": float(low[0, along]),
        "median": crossbars[2 if has_caps else 0],
        "third_quartile": float(high[0, along]),
        "max": largest,
        "outliers": outliers,
    }
    return Box(position, horizontal=across == 1, summary=summary)


def _all_near(values: Any, target: float) -> bool:
    return all(math.isclose(value, target, rel_tol=1e-12, abs_tol=1e-12) for value in values)
