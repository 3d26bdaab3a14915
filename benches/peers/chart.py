"""Draws the producers' pauses, for each way that a path dies silently, as SVG."""

from html import escape

from pauses import NAMES, Row, median, seconds, show

PANELS = {
    "ip-dies": "One of two IPs dies",
    "dns-moves": "IP dies, DNS moves",
    "nat-forgets": "NAT forgets the flow",
    "proxy-hangs": "A proxy hangs",
}
MARGIN, LEFT, TOP, PANEL, BAR, ROW, LONGEST = 20, 150, 108, 178, 12, 36, 112
# The background is its own, because a page's theme need not be the system's.
STYLE = """
text { font: 12px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 17px; font-weight: 600 } .head { font-size: 13px; font-weight: 600 }
.name { font-size: 13px } .note { fill: #59636e } .page { fill: #ffffff } .rule { fill: #d8dee4 }
.ours { fill: #0969da } .defaults { fill: #818b98 } .tuned { fill: #d4780a } .failed { opacity: 0.35 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9da7b3 } .page { fill: #0d1117 } .rule { fill: #30363d }
  .ours { fill: #4493f8 } .tuned { fill: #e8a23d }
}
"""


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{height:.0f}" class="{style}"/>'


def bar(row: Row, x: float, y: float, style: str, limit: int) -> str:
    pause = median(row)
    length = max(min(seconds(pause) / limit, 1) * LONGEST, 1.5)
    if isinstance(pause, str):
        label, style = f"> {limit} s" if pause == "stuck" else pause, f"{style} failed"
    else:
        label = f"{show(pause)} s"
    weight = "head" if style == "ours" else ""
    return box(x, y, length, BAR, style) + text(
        x + length + 5, y + BAR - 2, label, weight
    )


def draw(rows: list[Row], runs: int, limit: int) -> str:
    found = {
        (row["scenario"], row["client"]): row
        for row in rows
        if row["role"] == "produce"
    }
    clients = [client for client in NAMES if any(client == name for _, name in found)]
    width, height = LEFT + PANEL * len(PANELS) + MARGIN, TOP + ROW * len(clients) + 36
    title = "How long a producer pauses when its path to the broker dies silently"
    parts = [
        f"<title>{title}</title><style>{STYLE}</style>",
        box(0, 0, width, height, "page"),
    ]
    parts.append(text(MARGIN, 34, title, "title"))
    legend = {
        "ours": "redial at its defaults",
        "defaults": "Others at their defaults",
        "tuned": "Others with 1 s timeouts",
    }
    for place, (style, label) in enumerate(legend.items()):
        x = MARGIN + place * 185
        parts.append(box(x, 50, BAR, BAR, style) + text(x + BAR + 6, 60, label))
    for column, heading in enumerate(PANELS.values()):
        parts.append(text(LEFT + column * PANEL, TOP - 10, heading, "head"))
    for line, client in enumerate(clients):
        y = TOP + line * ROW
        parts.append(box(MARGIN, y, width - 2 * MARGIN, 1, "rule"))
        parts.append(
            text(
                MARGIN, y + 23, NAMES[client], "head" if client == "redial" else "name"
            )
        )
        styles = {
            client: "ours" if client == "redial" else "defaults",
            f"{client}+tuned": "tuned",
        }
        for column, scenario in enumerate(PANELS):
            own = [
                (found[scenario, name], style)
                for name, style in styles.items()
                if (scenario, name) in found
            ]
            top = y + (ROW - len(own) * (BAR + 2) + 3) / 2
            for place, (row, style) in enumerate(own):
                parts.append(
                    bar(
                        row,
                        LEFT + column * PANEL,
                        top + place * (BAR + 2),
                        style,
                        limit,
                    )
                )
    method = f"Median of {runs} trials" if runs > 1 else "One trial each,"
    note = f"Shorter is better. {method} against Apache Kafka. A faint bar is a client that did not recover."
    parts.append(text(MARGIN, height - 14, note, "note"))
    frame = (
        f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img"'
    )
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"]
    )
