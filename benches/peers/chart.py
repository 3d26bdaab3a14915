"""Draws the producers' waits, for each way that a path fails silently, as SVG."""

from html import escape

from pauses import NAMES, TOTAL_RECORDS, TOTALS, Row, median, seconds, show

PANELS = {
    "ip-dies": "One of two IPs dies",
    "dns-moves": "IP dies, DNS moves",
    "nat-forgets": "NAT forgets the flow",
    "proxy-hangs": "A proxy hangs",
    "flow-hangs": "One IP, a flow hangs",
    "mtu-hole": "Large packets vanish",
    "lossy-path": "20% packet loss",
    "slow-path": "A path adds 150 ms",
}
MARGIN, LEFT, TOP, PANEL, BAR, ROW, LONGEST = 20, 150, 72, 178, 12, 34, 112
COLUMNS, HEADINGS = 4, 54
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


def panel(
    rows: list[Row], scenario: str, clients: list[str], x: int, y: int, limit: int
) -> list[str]:
    found = {row["client"]: row for row in rows if row["scenario"] == scenario}
    measure = (
        f"total wait of {TOTAL_RECORDS} records"
        if scenario in TOTALS
        else "longest pause"
    )
    parts = [text(x, y - 24, PANELS[scenario], "head"), text(x, y - 8, measure, "note")]
    for line, client in enumerate(clients):
        styles = {
            client: "ours" if client == "redial" else "defaults",
            f"{client}+tuned": "tuned",
        }
        own = [(found[name], style) for name, style in styles.items() if name in found]
        top = y + line * ROW + (ROW - len(own) * (BAR + 2) + 3) / 2
        for place, (row, style) in enumerate(own):
            parts.append(bar(row, x, top + place * (BAR + 2), style, limit))
    return parts


def draw(rows: list[Row], runs: int, limit: int) -> str:
    rows = [row for row in rows if row["role"] == "produce"]
    clients = [name for name in NAMES if any(row["client"] == name for row in rows)]
    played = [name for name in PANELS if any(row["scenario"] == name for row in rows)]
    bands = [played[at : at + COLUMNS] for at in range(0, len(played), COLUMNS)]
    band_height = HEADINGS + ROW * len(clients)
    width, height = LEFT + PANEL * COLUMNS + MARGIN, TOP + band_height * len(bands) + 36
    title = "How long a producer waits when its path to the broker fails silently"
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
    for number, band in enumerate(bands):
        top = TOP + number * band_height + HEADINGS
        for line, client in enumerate(clients):
            y, style = top + line * ROW, "head" if client == "redial" else "name"
            parts.append(box(MARGIN, y, width - 2 * MARGIN, 1, "rule"))
            parts.append(text(MARGIN, y + 22, NAMES[client], style))
        for column, scenario in enumerate(band):
            parts += panel(rows, scenario, clients, LEFT + column * PANEL, top, limit)
    method = f"Median of {runs} trials" if runs > 1 else "One trial each,"
    note = f"Shorter is better. {method} against Apache Kafka. A faint bar is a client that did not recover."
    parts.append(text(MARGIN, height - 14, note, "note"))
    frame = (
        f'width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img"'
    )
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"]
    )
