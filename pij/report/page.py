"""Self-contained HTML. Every value is escaped, so a user's text stays text."""

import base64
import io
from typing import Any

import jinja2
from matplotlib.figure import Figure

from pij import text
from pij.progressive.reading import Reading
from pij.report import figures


def _data_url(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=180, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pij.report"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters.update(data_url=_data_url, summary=text.summary, bars=figures.bars)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def fragment(reading: Reading) -> str:
    """One reading, for a notebook cell."""
    return render("reading.html", reading=reading)
