"""What the Graphviz charts have in common. Nodes get generated ids, since a colon in a name means a port."""

from typing import Any

import graphviz

from memplan_viz.drawing.shapes import FAINT, INK
from memplan_viz.text.labels import label

_FONT = "Helvetica,Arial,sans-serif"


def dot_label(*lines: str) -> Any:
    """Graphviz would read backslashes, entities and angle brackets in a name as markup."""
    texts = (label(line, 400).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line)
    return graphviz.nohtml("\\n".join(texts))


def new_chart(name: str, *, directed: bool = True, **attributes: str) -> Any:
    font = {"fontname": _FONT, "fontcolor": INK}
    return (graphviz.Digraph if directed else graphviz.Graph)(
        name,
        graph_attr={**font, "fontsize": "12", "labelloc": "t", "labeljust": "l", "pad": "0.2", **attributes},
        node_attr={**font, "fontsize": "10", "shape": "box", "style": "filled", "color": FAINT, "penwidth": "0.6"},
        edge_attr={**font, "fontsize": "9", "color": FAINT, "arrowsize": "0.6"},
    )
