"""The functions that the broker calls inside a kernel."""

import base64
import json

import harness


def variables(sandbox):
    listing = sandbox.server.call("GET", f"{sandbox.path}/contexts/python/variables")
    return {entry.pop("name"): entry for entry in listing.variables}, listing.truncated


def fit(sandbox, setup, sources, max_side=1568, max_total_bytes=1_000_000):
    reply = sandbox.run(
        f"import base64, cellblock_kernel.remote, json, os\nfrom PIL import Image\n{setup}\n"
        f"request = {{'function': 'fit_images', 'args': dict(images={sources}, max_side={max_side},"
        f" max_total_bytes={max_total_bytes})}}\n"
        "cellblock_kernel.remote.call(base64.b64encode(json.dumps(request).encode()))"
    )
    return reply.results[0]["json"]["images"]


def test_variables_have_types_shapes_and_previews(sandbox):
    sandbox.run(
        "import numpy, pandas\ntable = pandas.DataFrame({'a': [1], 'b': [2]}); grid = numpy.zeros((2, 4), 'int8')\n"
        "words = ['x'] * 10**6; _hidden = 1\ndef area(w, h): pass"
    )
    assert variables(sandbox) == (
        {
            "area": {"type": "function", "preview": "area(w, h)"},
            "grid": {"type": "ndarray", "shape": [2, 4], "preview": "int8 [0, 0, 0, 0, 0, 0, ...]"},
            "table": {"type": "DataFrame", "shape": [1, 2], "preview": "columns: 'a', 'b'"},
            "words": {"type": "list", "length": 10**6, "preview": "['x', 'x', 'x', 'x', 'x', 'x', ...]"},
        },
        False,
    )


def test_listing_runs_none_of_the_users_code(sandbox):
    sandbox.run(
        "import os\ndie = lambda *_: os._exit(1)\n"
        "class Trap(list): __repr__ = __len__ = __iter__ = __getattr__ = die\n"
        "class Plain:\n    __repr__ = die; shape = property(die)\n"
        "trap = Trap([1]); plain = Plain(); plain.inner = trap; loop = []; loop.append(loop); vast = 10**9999"
    )
    found, _ = variables(sandbox)
    assert [found[name]["preview"] for name in ("trap", "plain", "loop")] == ["[1]", "Plain(inner=[1])", "[[...]]"]
    assert "bits" in found["vast"]["preview"]


def test_listing_is_bounded(sandbox):
    sandbox.run("globals().update({f'v{n}': 'x' * 9999 for n in range(5000)})")
    found, truncated = variables(sandbox)
    assert truncated and len(found) == 200 and len(json.dumps(found)) < 50_000


def test_images_are_scaled_to_fit_together(sandbox):
    setup = (
        "Image.frombytes('RGB', (900, 900), os.urandom(900 * 900 * 3)).save('noise.png', compress_level=0)\n"
        "Image.new('RGBA', (3000, 1500)).save('wide.png'); Image.new('I;16', (8, 8)).save('deep.tiff')"
    )
    paths = [{"path": name} for name in ("noise.png", "wide.png", "deep.tiff")]
    noise, wide, deep = images = fit(sandbox, setup, paths, max_total_bytes=300_000)
    assert sum(len(image["data"]) for image in images) <= 300_000
    assert (noise["format"], deep["format"]) == ("jpeg", "png")
    assert harness.png_size(base64.b64decode(wide["data"])) == (1568, 784)


def test_a_small_image_is_untouched_and_a_bad_one_is_named(sandbox):
    setup = "Image.new('P', (8, 8)).save('small.png'); open('text.png', 'w').write('hello')"
    small, bad = fit(sandbox, setup, [{"path": "small.png"}, {"path": "text.png"}])
    assert base64.b64decode(small["data"]) == sandbox.get("small.png")[1]
    assert bad == {"error": "it is not an image in a known format"}
