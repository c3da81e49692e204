"""The templates, styles and scripts in assets/."""

from functools import cache
from importlib.resources import files

import jinja2

from memplan.util.units import format_size
from memplan_viz.text.labels import label


def asset(name: str) -> str:
    return (files("memplan_viz.html") / "assets" / name).read_text(encoding="utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(size=format_size, exact="{:,} B".format, label=label, px="{:.2f}".format)
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
