"""What the Graphviz charts have in common. Nodes get generated ids, since a colon in a name means a port."""

from typing import Any

import graphviz

from memplan.model.plans import NOT_SHARED, CtrlRegister
from memplan_viz.text.labels import PALETTE, label

FONT = "Helvetica,Arial,sans-serif"
INK, FAINT, ACCENT, PEAK_FILL = "#1b2430", "#7a8696", "#c24f00", "#fde6cf"


def dot_label(*lines: str) -> Any:
    """Graphviz would read backslashes, entities and angle brackets in a name as markup."""
    texts = (label(line, 200).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line)
    return graphviz.nohtml("\\n".join(texts))


def new_chart(name: str, *, directed: bool = True, **attributes: str) -> Any:
    font = {"fontname": FONT, "fontcolor": INK}
    return (graphviz.Digraph if directed else graphviz.Graph)(
        name,
        graph_attr={**font, "fontsize": "12", "labelloc": "t", "labeljust": "l", "pad": "0.2", **attributes},
        node_attr={**font, "fontsize": "10", "shape": "box", "style": "filled", "color": FAINT, "penwidth": "0.6"},
        edge_attr={**font, "fontsize": "9", "color": FAINT, "arrowsize": "0.6"},
    )


def block_colour(block: int) -> str:
    return PALETTE[-1] if block == NOT_SHARED else PALETTE[block % (len(PALETTE) - 1)]


def ctrl_style(ctrl: CtrlRegister) -> dict[str, Any]:
    tip = dot_label(f"ctrl register ({ctrl.reason}), lag {ctrl.lag}")
    return {"style": "dashed", "color": ACCENT, "tooltip": tip, "class": "ctrl"}
