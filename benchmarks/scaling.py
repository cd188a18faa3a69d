"""Time and peak memory of each streaming command, at a usual size and at ten times that."""

from common import parser, scratch, show
from inputs import on_a_table, on_lists
from measuring import run_all

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=200_000)
    arguments.add_argument("--lists", type=int, default=6000)
    chosen, table = arguments.parse_args(), []
    for commands, usual in ((on_a_table, chosen.rows), (on_lists, chosen.lists)):
        with scratch() as first, scratch() as second:
            small = run_all(commands(chosen.data, usual, first))
            large = run_all(commands(chosen.data, 10 * usual, second))
        for name, a, b in zip(small, small.values(), large.values(), strict=True):
            rate = 10 * usual / b.seconds
            figures = [
                f"{a.seconds:.1f}",
                f"{b.seconds:.1f}",
                f"{rate:,.0f}",
                f"{a.megabytes:.0f}",
                f"{b.megabytes:.0f}",
            ]
            table.append([name, f"{usual:,}", *figures])
    show(table, ["command", "rows", "s", "s at 10×", "rows a second at 10×", "MB", "MB at 10×"])
