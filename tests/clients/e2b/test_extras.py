"""`data`, `chart` and `json`, asked for over REST, on the distribution's libraries and on the newest."""

import contextlib

import pytest

import harness

ALL = ["data", "chart", "json"]


@pytest.fixture(scope="module", params=["system", pytest.param("newest", marks=pytest.mark.conda("kernel7"))])
def sandbox(request, server):
    with contextlib.ExitStack() as stack:
        if request.param == "newest":
            server = stack.enter_context(harness.start_server("--python", harness.conda_env("kernel7") / "bin/python"))
        shared = stack.enter_context(server.sandbox())
        shared.run("import datetime, numpy as np, pandas as pd, matplotlib.pyplot as plt")
        shared.run("plt.rcParams['figure.figsize'] = 2, 2")
        yield shared


def result_of(sandbox, code, extras=ALL):
    reply = sandbox.run(code, extras=extras)
    assert reply.error is None, reply.error
    (result,) = reply.results
    return result


def chart_of(sandbox, code):
    result = result_of(sandbox, code + "\nplt.show()")
    assert result["png"]
    return harness.Reply(result["chart"])


def column(chart, key):
    return [element[key] for element in chart["elements"]]


def test_nothing_is_added_unless_asked_for(sandbox):
    for code in ("[1]", "pd.DataFrame({'a': [1]})", "plt.plot([1]); plt.show()"):
        assert not any(result_of(sandbox, code, extras=[]).get(key) for key in ALL)


def test_a_frame_gives_plain_columns(sandbox):
    frame = """pd.DataFrame([[1, 1.5, pd.Timestamp('2024-02-29 12:00'), 'é', 7], [2, np.nan, pd.NaT, None, 8]],
                            columns=['n', 'x', 'when', 3, 'n'])"""
    assert result_of(sandbox, frame)["data"] == {
        "n": [1, 2],
        "x": [1.5, None],
        "when": ["2024-02-29T12:00:00", None],
        "3": ["é", None],
        "n.1": [7, 8],
    }


def test_json_takes_what_python_containers_really_hold(sandbox):
    value = "{1: (np.int64(2), np.arange(2)), 'big': 10**20, 'inf': float('inf'), 'day': datetime.date(2024, 1, 2)}"
    assert result_of(sandbox, value)["json"] == {"1": [2, [0, 1]], "big": str(10**20), "inf": None, "day": "2024-01-02"}


def test_a_form_that_is_too_large_is_left_out_and_the_result_stays(sandbox):
    for code in (
        "pd.DataFrame(np.zeros((200_000, 2)))",
        "list(range(200_000))",
        "cycle = []; cycle.append(cycle); cycle",
    ):
        result = result_of(sandbox, code)
        assert result["text"] and not result.get("data") and not result.get("json")
    assert chart_of(sandbox, "plt.plot(np.arange(100_000)); plt.title('Huge')") == {
        "type": "unknown",
        "title": "Huge",
        "elements": [],
    }


def test_lines_have_points_units_and_scales(sandbox):
    chart = chart_of(
        sandbox,
        """plt.plot([1, 2, 3], [10, np.nan, 1000], label='growth'); plt.plot([1, 2], [5, 6]); plt.axhline(7)
plt.yscale('log'); plt.grid(); plt.legend(); plt.xlabel('Time (s)'); plt.ylabel('f(x) [m/s]'); plt.title('T')""",
    )
    assert chart.elements == [
        {"label": "growth", "points": [[1, 10], [3, 1000]]},
        {"label": "Line 1", "points": [[1, 5], [2, 6]]},
    ]
    assert (chart.type, chart.title, chart.x_unit, chart.y_unit) == ("line", "T", "s", "m/s")
    assert (chart.x_scale, chart.y_scale) == ("linear", "log")
    assert len(chart.x_ticks) == len(chart.x_tick_labels) > 1


def test_error_bars_and_bands_are_not_series(sandbox):
    code = "plt.errorbar([1, 2], [3, 4], yerr=0.2, capsize=3, label='mean'); plt.fill_between([1, 2], 0, 1)"
    assert chart_of(sandbox, code).elements == [{"label": "mean", "points": [[1, 3], [2, 4]]}]


def test_dates_and_categories_are_recognised(sandbox):
    chart = chart_of(sandbox, "plt.plot([datetime.date(2024, 3, 1), datetime.date(2024, 3, 9)], ['low', 'high'])")
    assert (chart.x_scale, chart.y_scale, chart.y_tick_labels) == ("datetime", "categorical", ["low", "high"])
    assert chart.elements[0]["points"] == [["2024-03-01T00:00:00Z", 0], ["2024-03-09T00:00:00Z", 1]]
    series = chart_of(sandbox, "pd.Series([4, 5, 6], pd.date_range('2024-03-01', periods=3)).plot()")
    assert series.x_scale == "datetime" and series.elements[0]["points"][2][0].startswith("2024-03-03T00:00:00")


def test_a_scatter_ignores_its_colour_bar(sandbox):
    chart = chart_of(sandbox, "plt.scatter([1, 2], [3, 4], c=[0, 1], label='dots'); plt.colorbar()")
    assert (chart.type, chart.title, chart.x_label) == ("scatter", None, None)
    assert chart.elements == [{"label": "dots", "points": [[1, 3], [2, 4]]}]


def test_bars_keep_their_labels_and_groups(sandbox):
    grouped = chart_of(sandbox, "pd.DataFrame({'x': [1, -2], 'y': [3, 4]}, index=['a', 'b']).plot.bar()")
    assert [tuple(bar[key] for key in ("group", "label", "value")) for bar in grouped.elements] == [
        ("x", "a", 1),
        ("x", "b", -2),
        ("y", "a", 3),
        ("y", "b", 4),
    ]
    lying = chart_of(sandbox, "plt.barh(['a', 'b'], [5, 6], xerr=1, capsize=2); plt.xlabel('size'); plt.ylabel('name')")
    assert (lying.type, lying.x_label, lying.y_label) == ("bar", "name", "size")
    assert lying.elements[1] == {"label": "b", "group": "Group 0", "value": 6}
    assert column(chart_of(sandbox, "plt.bar([2020, 2021], [1, 2])"), "label") == ["2020", "2021"]
    histogram = chart_of(sandbox, "plt.hist([0, 1, 1, 9], bins=[0, 5, 10])")
    assert (column(histogram, "label"), column(histogram, "value")) == (["2.5", "7.5"], [3, 1])


def test_a_pie_has_angles(sandbox):
    chart = chart_of(sandbox, "plt.pie([7, 1, 2], labels=list('abc'), autopct='%d', shadow=True, startangle=90)")
    assert (chart.type, column(chart, "label"), column(chart, "angle")) == ("pie", ["a", "b", "c"], [252, 36, 72])


@pytest.mark.parametrize(
    "options", ["", "patch_artist=True", "notch=True, showmeans=True", "vert=False, showcaps=False, patch_artist=True"]
)
def test_a_sandbox_plot_gives_its_five_numbers_and_outliers(sandbox, options):
    names = "plt.yticks" if "vert" in options else "plt.xticks"
    chart = chart_of(sandbox, f"plt.boxplot([[1, 2, 3, 4, 50], [7, 7, 7]], {options}); {names}([1, 2], ['p', 'q'])")
    keys = ("label", "min", "first_quartile", "median", "third_quartile", "max", "outliers")
    assert chart.type == "box_and_whisker"
    assert [[element[key] for key in keys] for element in chart.elements] == [
        ["p", 1, 2, 3, 4, 4, [50]],
        ["q", 7, 7, 7, 7, 7, []],
    ]


def test_several_axes_make_a_superchart(sandbox):
    chart = chart_of(
        sandbox,
        """figure, axes = plt.subplots(1, 3); figure.suptitle('All')
axes[0].plot([1, 2]); axes[1].imshow([[1]]); axes[2].add_artist(plt.Circle((0, 0)))""",
    )
    assert (chart.type, chart.title, column(chart, "type")) == ("superchart", "All", ["line", "unknown", "unknown"])
