"""Self-contained HTML. Every value is escaped, so a user's text stays text."""

import base64
import io
import warnings
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from pij._base import formatting


def picture(figure: Figure, ending: str) -> bytes:
    """As "png", or as "svg" whose text the viewer sets, so that names in any script show."""
    buffer = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "pij"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        if ending == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format=ending, dpi=200, metadata={"Date": None})
    return buffer.getvalue()


def _data_url(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(picture(figure, "svg")).decode()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pij._plots"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters.update(
    data_url=_data_url,
    summary=formatting.summary,
    metric=formatting.METRICS.get,
)


def render(template: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)
