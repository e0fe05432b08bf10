"""Chinese, Japanese and Korean labels are drawn, whichever font, style or theme the code picks."""

from __future__ import annotations

import functools
import logging
import re
from typing import Any

from . import font_cache
from .import_hooks import when_imported

# In order of preference. The first of them covers all three scripts.
_CJK_FAMILIES = ("Noto Sans CJK", "Source Han Sans", "WenQuanYi", "Noto Serif CJK", "Droid Sans Fallback", "Nanum")
_CJK_TEXT = re.compile("[\u1100-\u11ff\u2e80-\ud7ff\uf900-\ufaff\ufe30-\uffef\U00020000-\U0003ffff]")

# The font is large, so it is opened only once a label has needed it.
_fallback_needed = False


def install() -> None:
    when_imported("matplotlib", font_cache.seed)
    when_imported("matplotlib.font_manager", _add_fallback)
    when_imported("matplotlib.text", _watch_labels)
    when_imported("matplotlib._mathtext", _add_formula_fallback)


def _watch_labels(text: Any) -> None:
    set_text = text.Text.set_text

    @functools.wraps(set_text)
    def set_and_watch(self: Any, s: Any) -> None:
        global _fallback_needed
        set_text(self, s)
        _fallback_needed = _fallback_needed or _CJK_TEXT.search(self.get_text()) is not None

    text.Text.set_text = set_and_watch


@functools.cache
def _fallback_paths() -> list[Any]:
    from matplotlib import font_manager

    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    names = [name for family in _CJK_FAMILIES for name in installed if name.startswith(family)]
    return [font_manager.findfont(font_manager.FontProperties(family=[name], weight=400)) for name in names[:1]]


def _add_formula_fallback(mathtext: Any) -> None:
    """A label with a `$formula$` anywhere in it is set by another engine, which has its own fonts."""
    get_glyph = mathtext.UnicodeFonts._get_glyph

    @functools.wraps(get_glyph)
    def get_glyph_with_fallback(self: Any, fontname: str, font_class: str, sym: str, *rest: Any, **options: Any) -> Any:
        if _CJK_TEXT.fullmatch(sym) and _fallback_paths():
            return mathtext.get_font(_fallback_paths()[0]), ord(sym), False
        return get_glyph(self, fontname, font_class, sym, *rest, **options)

    mathtext.UnicodeFonts._get_glyph = get_glyph_with_fallback


def _add_fallback(font_manager: Any) -> None:
    """Appends a CJK font to every font lookup. A setting would not do: styles and themes replace those."""
    manager_class = font_manager.FontManager
    find_fonts: Any = getattr(manager_class, "_find_fonts_by_props", None)
    if find_fonts is None:  # matplotlib has had fallback fonts since 3.6.
        return

    @functools.wraps(find_fonts)
    def find_with_fallback(self: Any, prop: Any, fontext: str = "ttf", *arguments: Any, **options: Any) -> list[Any]:
        found = find_fonts(self, prop, fontext, *arguments, **options)
        if not _fallback_needed or fontext != "ttf":
            return found
        return found + [path for path in _fallback_paths() if path not in found]

    manager_class._find_fonts_by_props = find_with_fallback
    logging.getLogger(font_manager.__name__).addFilter(_OncePerMessage())


class _OncePerMessage(logging.Filter):
    """A font that is asked for and not installed is otherwise reported for every label."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_new = message not in self._seen
        self._seen.add(message)
        return is_new
