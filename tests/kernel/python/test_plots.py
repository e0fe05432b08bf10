"""Each plot comes exactly once."""

import io
import json
import re

import pytest
from PIL import Image, ImageOps

import harness

PLT = "import matplotlib, matplotlib.pyplot as plt; from IPython.display import Image\n"

PLOT_COUNTS = {
    "plt.plot([1, 2])": 1,
    "plt.plot([1, 2]); plt.show()": 1,
    "fig, ax = plt.subplots()\nfig": 1,
    "fig, ax = plt.subplots(); plt.show()\nfig": 1,
    "fig, ax = plt.subplots(); display(fig); fig.savefig('a.png'); plt.show()": 1,
    "fig, ax = plt.subplots(); plt.show(); fig.savefig('a.svg')\nfig": 1,
    "fig, ax = plt.subplots(); fig.show()": 1,
    "fig, ax = plt.subplots(); display(fig); ax.plot([1, 2]);": 2,
    "for n in 1, 2: plt.plot([1]); plt.show()": 2,
    "plt.plot([1]); plt.savefig('a.png'); plt.close()": 0,
    "fig, ax = plt.subplots(); display(fig); ax.plot([1, 2]); fig.canvas.draw()": 2,
    "for n in 1, 2: plt.plot([n, 0]); plt.pause(0.001)": 1,
    "plt.plot([1]); plt.savefig('a.png'); display(Image('a.png')); plt.show()": 1,
    "plt.plot([1]); plt.savefig('a.png'); plt.show(); Image('a.png')": 1,
    "plt.plot([1]); plt.savefig('a.png'); import PIL.Image; PIL.Image.open('a.png')": 1,
    "import io; plt.plot([1]); plt.savefig(data := io.BytesIO()); Image(data.getvalue())": 1,
    "plt.plot([1]); plt.savefig('a.png'); plt.title('changed'); Image('a.png')": 2,
    "plt.plot([2]); plt.savefig('b.png'); Image('a.png')": 2,
    "plt.figure();": 0,
    "plt.figure().text(0.5, 0.5, 'only\\ntext', size=150);": 1,
    "plt.plot([1]); 1 / 0": 1,
    "fig = matplotlib.figure.Figure(); fig.subplots()\nfig": 1,
    "import pandas; pandas.Series([1]).plot()": 1,
}
BACKENDS = [
    *(f"matplotlib.use('{name}')" for name in ("Agg", "TkAgg", "pdf", "pgf")),
    "matplotlib.use('module://matplotlib_inline.backend_inline')",
    "%matplotlib inline",
    "%matplotlib notebook",
]
CJK = "plt.title('売上 销量 매출'); plt.show()"


def test_each_way_to_show_a_figure(sandbox):
    for code, count in PLOT_COUNTS.items():
        reply = sandbox.run(PLT + code)
        assert (len(reply.images), reply.stderr) == (count, ""), code
        assert all(min(harness.png_size(image)) > 300 for image in reply.images)
        assert sandbox.run("pass").results == []


def test_a_figure_can_still_be_saved_and_changed_after_it_is_shown(sandbox):
    assert len(sandbox.run(PLT + "fig, ax = plt.subplots(); plt.show(); plt.savefig('a.svg')").images) == 1
    assert b'id="axes_1"' in sandbox.get("a.svg")[1]
    assert sandbox.run("plt.show()").images == []
    assert len(sandbox.run("ax.set_title('later'); plt.show(); plt.show()").images) == 1


def test_each_backend(sandbox):
    for choice in BACKENDS:
        reply = sandbox.run(f"{PLT}{choice}\nplt.plot([3, 1]); plt.show()")
        assert (len(reply.images), reply.stderr, reply.error) == (1, "", None), choice


def test_a_legend_outside_the_figure_is_not_cut_off(shared_sandbox):
    [image] = shared_sandbox.run(PLT + "plt.plot([1], label='far'); plt.legend(loc=(1.5, 0.5));").images
    assert harness.png_size(image)[0] > 800


def test_notebook_setting_for_the_format(sandbox):
    reply = sandbox.run(PLT + "%config InlineBackend.figure_formats = ['svg']\nplt.plot([1]);")
    assert reply.images == [] and "<svg" in reply.results[0]["svg"]


def test_cjk_labels_under_any_style(sandbox):
    for style in ("pass", "plt.style.use('classic')", "plt.rcdefaults(); plt.rc('font', family='serif')"):
        reply = sandbox.run(f"{PLT}{style}\n{CJK}")
        assert (len(reply.images), reply.stderr) == (1, ""), style


def test_cjk_beside_a_formula(sandbox):
    reply = sandbox.run(PLT + "plt.title('面積 $m^2$');")
    assert (len(reply.images), reply.stderr, reply.error) == (1, "", None)


def test_cjk_labels_when_the_chosen_font_is_missing(sandbox):
    reply = sandbox.run(f"{PLT}plt.rc('font', family='NoSuchFont')\n{CJK}")
    assert reply.stderr.count("NoSuchFont") == 1 and "Glyph" not in reply.stderr


def test_a_cold_kernel_plots_too(server):
    with server.sandbox(env={"MPLBACKEND": "QtAgg"}) as sandbox:
        reply = sandbox.run(PLT + CJK)
        assert (len(reply.images), reply.stderr) == (1, "")


@pytest.mark.conda("libraries")
def test_seaborn_theme(libraries_sandbox):
    reply = libraries_sandbox.run(f"{PLT}import seaborn; seaborn.set_theme(); seaborn.relplot(x=[1], y=[1])\n{CJK}")
    assert (len(reply.images), reply.stderr) == (1, "")


def test_a_picture_that_was_just_shown_does_not_come_again_as_the_result(shared_sandbox):
    shown = "from PIL import Image; image = Image.new('L', (9, 9)); image.show()\n"
    assert len(shared_sandbox.run(shown + "image").images) == 1
    assert len(shared_sandbox.run("image").images) == 1
    assert len(shared_sandbox.run(shown + "image.putpixel((0, 0), 9); image").images) == 2


def test_pillow_images(shared_sandbox):
    for code in ("Image.new('RGB', (30, 20))", "Image.new('CMYK', (30, 20))", "Image.new('L', (30, 20)).show()"):
        reply = shared_sandbox.run(f"from PIL import Image\n{code}")
        assert list(map(harness.png_size, reply.images)) == [(30, 20)] and "jpeg" not in reply.results[0]


@pytest.mark.conda("kernel7")
@pytest.mark.parametrize("server", ["kernel7"], indirect=True)
def test_plotly_and_altair_give_a_picture_a_spec_and_a_line(sandbox):
    sandbox.run(
        "import altair, plotly.graph_objects as go, plotly.offline, pandas\n"
        "figure = go.Figure(go.Bar(y=[1], marker_color='#ff0000'), {'title': 'Sales'})\n"
        "chart = altair.Chart(pandas.DataFrame({'a': [1]})).mark_bar(color='#ff0000').encode(x='a')"
    )
    plotly = ("<Plotly chart 'Sales': 1 bar trace>", "application/vnd.plotly")
    altair = ("<Altair chart: bar, x=a>", "application/vnd.vegalite")
    ways = {
        "figure.show(renderer='browser')": plotly,
        "plotly.offline.init_notebook_mode(); plotly.offline.iplot(figure)": plotly,
        "chart.show()": altair,
        "figure": plotly,
    }
    reply = sandbox.run("\n".join(ways), timeout_s=60)
    assert (reply.notices, reply.files) == ([], [])
    for result, image, (text, mime) in zip(reply.results, reply.images, ways.values(), strict=True):
        assert result["text"] == text and mime in str(list(result["extra"]))
        assert len(json.dumps(result["extra"])) < 20_000
        colours = Image.open(io.BytesIO(image)).convert("RGB").getcolors(2**24)
        assert max(count for count, colour in colours if colour == (255, 0, 0)) > 1000
    assert sandbox.run("1 / 0", rollback_on_error=True).notice_codes == ["rolled_back"]
    linked = sandbox.run("altair.layer(altair.Chart('rows.json').mark_bar().encode(x='a:Q'))", timeout_s=60)
    assert "Give it a DataFrame" in " ".join(linked.notices)


@pytest.mark.parametrize(
    "server, code, text",
    [
        ("system", "import plotly.graph_objects as go; go.Figure(go.Bar(y=[1])).show()", "<Plotly chart: 1 bar trace>"),
        pytest.param(
            "kernel7",
            "from bokeh.plotting import figure, output_notebook, show\n"
            "output_notebook(); plot = figure(title='Sales'); plot.line([1, 2], [3, 4]); show(plot)",
            "<Bokeh chart 'Sales': Line>",
            marks=pytest.mark.conda("kernel7"),
        ),
    ],
    indirect=["server"],
    ids=["plotly", "bokeh"],
)
def test_a_chart_that_cannot_be_drawn_is_saved_as_a_page(sandbox, code, text):
    reply = sandbox.run(code)
    [file], [notice] = reply.files, reply.notices
    assert [result["text"] for result in reply.results] == [text] and f"{file}, which opens offline" in notice
    page = sandbox.get(file)[1]
    assert len(page) > 500_000 and not re.search(rb"<script[^>]* src=.http", page)


FIGURES = [
    "ax.plot([1, 4, 9]); ax.set(title='t', xlabel='x', ylabel='y')",
    "ax.semilogy([1e-3, 1e9]); ax.twinx().plot([1e6, 1e6 + 1]); ax.secondary_xaxis('top')",
    "fig.set_layout_engine('constrained'); fig.colorbar(ax.imshow([[1, 2e7]]))",
    "ax.plot([0, 1e9]); ax.set_aspect(1e-9, adjustable='datalim'); fig.set_layout_engine('tight')",
    "import pandas; pandas.Series([1, 2], pandas.date_range('2020', periods=2)).plot(ax=ax)\n"
    "fig.subplots_adjust(bottom=0.3)",
    "ax.plot([1e6, 1e6 + 1]); (other := fig.add_axes([.5, .5, .2, .2])).plot([1e9, 2e9])\n"
    "other.yaxis.set_major_formatter(ax.yaxis.get_major_formatter()); fig.subplots_adjust(left=0.4)",
]


def test_a_picture_has_the_pixels_that_matplotlib_draws(sandbox):
    for code in FIGURES:
        make = f"{PLT}fig, ax = plt.subplots()\n{code}\n"
        reply = sandbox.run(make + "plt.show()")
        assert len(reply.images) == 1, (code, reply)
        assert sandbox.run(make + "fig.savefig('whole.png'); plt.close()").error is None
        inked = []
        for data in (reply.images[0], sandbox.get("whole.png")[1]):
            picture = Image.open(io.BytesIO(data)).convert("RGB")
            inked.append(picture.crop(ImageOps.invert(picture).getbbox()).tobytes())
        assert len(set(inked)) == 1, code
