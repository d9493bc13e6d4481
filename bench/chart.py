"""One bar for each workload: how many times better than the best peer."""

from bench.gateways import PEERS

ROW, LEFT, WIDTH = 30, 220, 420


def advantage(results):
    """By the workload's first figure."""
    unit, ours = next(iter(results["runtime"].items()))
    theirs = [results[peer][unit] for peer in PEERS if peer in results]
    return ours / max(theirs) if unit == "calls/s" else min(theirs) / ours


def draw(table):
    ratios = {name: advantage(results) for name, results in table.items() if results.keys() & PEERS}
    scale, height = WIDTH / max(ratios.values()), ROW * (len(ratios) + 1) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 70}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="20" font-weight="bold">Times faster than the best peer</text>',
    ]
    for row, (name, ratio) in enumerate(ratios.items(), 1):
        top, length = row * ROW, ratio * scale
        parts += [
            f'<text x="{LEFT - 10}" y="{top + 16}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{top + 2}" width="{length:.0f}" height="20" fill="#2b6cb0"/>',
            f'<text x="{LEFT + length + 6:.0f}" y="{top + 16}">{ratio:.1f}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
