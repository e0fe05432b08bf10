"""A program that draws charts. Each line in is [library, spec], and each line out is {"png"} or {"error"}.

It is a process of its own because renderers can hang or crash, and their threads would keep the kernel from forking.
"""

from __future__ import annotations

import base64
import functools
import importlib.util
import io
import json
import os
import shutil
import sys
from typing import Any


@functools.cache
def _kaleido_scope() -> Any:
    """Version 0.2 brings its own browser. Plotly 7 no longer drives it, though it still draws Plotly's charts."""
    from kaleido.scopes.plotly import PlotlyScope

    plotly: Any = importlib.util.find_spec("plotly")
    script = os.path.join(os.path.dirname(plotly.origin), "package_data", "plotly.min.js")
    scope = PlotlyScope(plotlyjs=script if os.path.exists(script) else None, mathjax=False)
    scope.chromium_args += ("--single-process",)
    return scope


def _draw_plotly(spec: dict[str, Any]) -> bytes:
    if importlib.util.find_spec("kaleido.scopes"):
        return _kaleido_scope().transform(spec, format="png")
    from plotly.io import to_image

    return to_image(spec, format="png", validate=False)


def _draw_altair(spec: dict[str, Any]) -> bytes:
    import vl_convert

    return vl_convert.vegalite_to_png(spec, scale=1.5)


def _draw_bokeh(spec: dict[str, Any]) -> bytes:
    from bokeh.document import Document
    from bokeh.io.export import get_screenshot_as_png

    os.environ["BOKEH_SIMPLE_IDS"] = "no"  # New ids must differ from those that the kernel counted out.
    # Selenium would look for its driver on the internet.
    os.environ["SE_OFFLINE"] = "true"
    if driver := shutil.which("geckodriver"):
        os.environ.setdefault("SE_GECKODRIVER", driver)
    document = Document.from_json(spec["doc"])
    document.remove_root(layout := document.roots[0])
    get_screenshot_as_png(layout).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def main() -> None:
    del sys.path[0]  # The kernel's modules are no top-level ones.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        library, spec = json.loads(line)
        try:
            draw = {"Plotly": _draw_plotly, "Altair": _draw_altair, "Bokeh": _draw_bokeh}[library]
            answer = {"png": base64.b64encode(draw(spec)).decode()}
        except Exception as error:
            answer = {"error": " ".join(str(error).split())[:200] or type(error).__name__}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
