"""The simplex method in exact fractions, with the certificate of whatever it finds. The least index breaks ties."""

from fractions import Fraction

Vector = list[Fraction]


def simplex(objective: Vector, matrix: list[Vector], limits: Vector) -> tuple[Fraction | str, dict[str, Vector]]:
    """Maximises objective . x, subject to matrix x <= limits and x >= 0."""
    n, m = len(objective), len(limits)
    rows = [[*matrix[i], *(Fraction(i == j) for j in range(m)), limits[i]] for i in range(m)]
    costs = [*(-gain for gain in objective), *[Fraction(0)] * (m + 1)]
    basis = list(range(n, n + m))

    def pivot(row: int, column: int) -> None:
        rows[row] = [entry / rows[row][column] for entry in rows[row]]
        for other in *rows[:row], *rows[row + 1 :], costs:
            if factor := other[column]:
                other[:] = [entry - factor * by for entry, by in zip(other, rows[row], strict=True)]
        basis[row] = column

    def point(column: int) -> Vector:
        return [rows[basis.index(j)][column] if j in basis else Fraction(0) for j in range(n)]

    # To a feasible basis, by the dual method with no objective.
    while short := [i for i in range(m) if rows[i][-1] < 0]:
        row = min(short, key=basis.__getitem__)
        column = next((j for j in range(n + m) if rows[row][j] < 0), None)
        if column is None:
            return "infeasible", {"dual": rows[row][n:-1]}
        pivot(row, column)
    while (column := next((j for j in range(n + m) if costs[j] < 0), None)) is not None:
        ratios = [(rows[i][-1] / rows[i][column], basis[i], i) for i in range(m) if rows[i][column] > 0]
        if not ratios:
            ray = [Fraction(j == column) - step for j, step in enumerate(point(column))]
            return "unbounded", {"primal": point(-1), "ray": ray}
        pivot(min(ratios)[2], column)
    return costs[-1], {"primal": point(-1), "dual": costs[n:-1]}
