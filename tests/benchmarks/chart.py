"""One bar for each ratio that has a target, on a logarithmic axis that is centred on "the same"."""

import math
from html import escape

_WIDTH, _TOP, _ROW = 980, 66, 36
_LEFT, _RIGHT = 540, 860  # The ends of the axis.
_TICKS = (0.5, 0.75, 1, 1.5, 2)
_TIMES = "\N{MULTIPLICATION SIGN}"
_INK, _FAINT, _GRID, _MET, _MISSED = "#1f2328", "#59636e", "#d8dee4", "#2f6fb7", "#c9510c"


def chart(rows):
    rows = [row for row in rows if row.target and row.baseline is not None]
    bottom = _TOP + _ROW * len(rows)
    shapes = [
        f'<rect width="{_WIDTH}" height="{bottom + 30}" fill="#fff"/>',
        _text(16, 26, "The proxy's figure over the one beside it", _INK, 'font-size="16" font-weight="bold"'),
        _text(16, 46, "A black mark is the target. Lower is better, except for writes a second.", _FAINT),
    ]
    for tick in _TICKS:
        shapes.append(_line(_x(tick), _TOP, bottom, _FAINT if tick == 1 else _GRID, 1))
        shapes.append(_text(_x(tick), bottom + 18, f"{tick}{_TIMES}", _FAINT, 'text-anchor="middle"'))
    for number, row in enumerate(rows):
        shapes += _bar(row, _TOP + _ROW * number)
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {bottom + 30}" '
        'font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="13">'
    )
    return "\n".join([head, *shapes, "</svg>\n"])


def _bar(row, top):
    colour = _MET if row.met else _MISSED
    start, width = min(_x(1), _x(row.ratio)), max(abs(_x(row.ratio) - _x(1)), 1)
    return [
        _text(16, top + 16, row.measure.replace("`", ""), _INK),
        _text(16, top + 30, f"{row.unit}, beside {row.beside}", _FAINT, 'font-size="11"'),
        f'<rect x="{start:.1f}" y="{top + 10}" width="{width:.1f}" height="16" fill="{colour}"/>',
        _line(_x(row.target), top + 6, top + 30, _INK, 2),
        _text(_RIGHT + 16, top + 23, f"{row.ratio:.2f}{_TIMES} {'met' if row.met else 'missed'}", colour),
    ]


def _x(ratio):
    share = math.log(ratio / _TICKS[0]) / math.log(_TICKS[-1] / _TICKS[0])
    return _LEFT + (_RIGHT - _LEFT) * min(max(share, 0), 1)


def _line(x, top, bottom, colour, width):
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def _text(x, y, text, colour, attributes=""):
    return f'<text x="{x:.1f}" y="{y}" fill="{colour}" {attributes}>{escape(text)}</text>'
