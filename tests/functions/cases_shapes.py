"""Cases for the functions that move elements about."""

import numpy as np
from case_table import Case
from cases_elementwise import BOTH, POSITIVE, each, together

CUBE = "(m,n,k)"
AXIS = {"axis": [None, 0, -1]}
OFFSETS = {"k": [0, 1, -2, 7]}
PLACES = [
    1,
    -1,
    slice(1, None),
    [0, 2, 0],
    (slice(None), [1, 1]),
    ([0, 1], [2, 2]),
    (None, ..., 0),
    [],
    9,
]
MASKS = [np.array([True, False, True]), np.eye(3, 4, dtype=bool)]
WIDTHS = [1, (0, 2), [(1, 0), (6, 9)], -1]

CASES = [
    Case("np.shape(x), np.ndim(x), np.size(x), np.size(x, -1)", constant=True),
    Case(
        "np.reshape(x, shape, order=order)",
        "(3,4)",
        {"shape": [-1, (2, -1, 3), (5, 2)], "order": ["C", "F"]},
    ),
    Case("np.ravel(x, order), x.flatten()", options={"order": ["C", "F"]}),
    Case(
        "np.transpose(x, axes), np.matrix_transpose(x)", CUBE, {"axes": [None, (1, -1, 0), (0, 1)]}
    ),
    Case(
        "np.swapaxes(x, 0, -1), np.moveaxis(x, source, (2, 0))",
        CUBE,
        {"source": [(0, 1), (-1, 0), 1]},
    ),
    Case("np.rollaxis(x, axis, start)", CUBE, {"axis": [2, 0, -2], "start": [0, 3, -1, 1]}),
    Case("np.expand_dims(x, axis)", options={"axis": [0, -1, (0, 2), 7]}),
    Case("np.squeeze(x, axis)", "(1,m,1)", {"axis": [None, 0, (0, -1), 1]}),
    Case("np.broadcast_to(x, (2, *x.shape)), np.broadcast_arrays(x, y, 2.0)"),
    Case(together("np.atleast_{0}d(x), np.atleast_{0}d(x, y)", "1 2 3")),
    Case("np.flip(x, axis), np.fliplr(x), np.flipud(x)", CUBE, {"axis": [None, 1, (0, -1)]}),
    Case("np.rot90(x, turns, axes)", CUBE, {"turns": [1, 2, -1, 4], "axes": [(0, 1), (2, 0)]}),
    Case(
        "np.roll(x, shift, axis)",
        CUBE,
        {"shift": [1, -7, (1, 2), 0], "axis": [None, -1, (0, 1), (1, 1)]},
    ),
    Case("np.roll(x, np.argmax(x))", "(m)"),
    # Joining and splitting
    Case("np.concatenate([x, y, x], axis), np.append(x, y, axis)", "(m,n),(k,n)", AXIS),
    Case("np.concatenate(x), np.stack(x, 1), np.concatenate([x, [[1, 2]]], dtype=float)", "(3,2)"),
    Case("np.stack([x, y, x], axis)", "(m,n),(m,n)", {"axis": [0, 1, -1, 3]}),
    *each("np.{}((x, 2 * x, x))", "vstack hstack dstack column_stack"),
    Case(
        "np.hstack([x, 1, y]), np.vstack([x, np.ones(3)]), np.column_stack([x, [1, 2, 3]])",
        "(3),()",
    ),
    Case("np.block([[x, y], [y.T, z]]), np.block([x[0], 1.0])", "(2,2),(2,1),()"),
    *each(
        "np.{}(x, cuts, axis)",
        "split array_split",
        signature="(m,4)",
        options={"cuts": [2, 3, [1, 3], [3, -3, 9], 0], "axis": [1, 0]},
    ),
    Case("np.hsplit(x, 2), np.hsplit(x[0, 0], [1]), np.vsplit(x, [1]), np.dsplit(x, 3)", "(2,2,3)"),
    Case("np.unstack(x, axis=axis)", "(m,n)", {"axis": [0, -1]}),
    Case(
        "np.apply_along_axis(f, axis, x)",
        CUBE,
        {"f": [np.sum, np.cumsum, np.diag], "axis": [0, 1, -1]},
    ),
    # Repeating and padding
    Case("np.tile(x, reps)", options={"reps": [2, (2, 1), (1, 2, 2), 0]}),
    Case(
        "np.repeat(x, counts, axis)",
        "(3,n)",
        {"counts": [2, [1, 0, 3], [2], 0, -1], "axis": [None, 0, -1]},
    ),
    Case("np.resize(x, shape)", options={"shape": [5, (4, 4), 0]}),
    Case(
        "np.pad(x, width, constant_values=fill)",
        "(m,n)",
        {"width": WIDTHS, "fill": [0, (1.5, 2), [(1, 2), (3, 4)]]},
    ),
    *each(
        "np.pad(x, width, '{}')",
        "edge wrap reflect symmetric maximum minimum mean median linear_ramp",
        signature="(m,n)",
        options={"width": WIDTHS},
        dtypes="fl",
        empty=False,
    ),
    Case(
        "np.pad(x, width, mode, reflect_type='odd')",
        "(m,n)",
        {"width": WIDTHS, "mode": ["reflect", "symmetric", "reflect"]},
        dtypes="fl",
        edges=False,
    ),
    Case(
        "np.pad(x, 2, 'mean', stat_length=(1, 2)), np.pad(x, 2, 'linear_ramp', end_values=(1, -2))",
        "(m)",
        dtypes="fl",
        empty=False,
    ),
    Case(
        "np.lib.stride_tricks.sliding_window_view(x, window, axis)",
        "(m,4)",
        {"window": [2, (2, 3), 9], "axis": [-1, None]},
    ),
    # Grids
    Case(
        "np.meshgrid(x, y, [1, 2], indexing=how, sparse=flag), np.meshgrid(x)",
        "(m),(n)",
        {"how": ["xy", "ij"], "flag": BOTH},
    ),
    Case(
        "np.linspace(x, y, count, end, axis=axis)",
        options={"count": [4, 1, 0], "end": [True, False], "axis": [0, -1]},
        dtypes="fl",
        edges=False,
    ),
    Case("np.linspace(0, x, 3, retstep=True)", dtypes="fl"),
    Case(
        "np.logspace(x, y, 3, base=2.0), np.logspace(0, 1, 3, base=abs(x), axis=-1)",
        dtypes="l",
        edges=False,
    ),
    Case(
        "np.geomspace(x, y, count, end), np.geomspace(-x, -y, 3)",
        options={"count": [4, 1], "end": [True, False]},
        domain=POSITIVE,
        dtypes="l",
        edges=False,
    ),
    Case("np.vander(x, count, flag)", "(m)", {"count": [None, 4, 0], "flag": BOTH}, dtypes="fl"),
    # Picking
    Case("x[index]", "(3,4)", {"index": PLACES + MASKS}),
    Case("x[x > 0], x[:, x[0] > 0]", "(3,n)", traces=False),
    Case("x[np.argmax(x[:, 0])], x[np.argsort(x[:, 0]), 1:]", "(3,2)"),
    Case("changed(x, index, y, how)", "(3,4),()", {"index": PLACES + MASKS, "how": ["set", "add"]}),
    Case(
        "changed(x, index, y, how)",
        "(3,4),(2,4)",
        {"index": [slice(1, None), [2, 2], MASKS[0], 0], "how": ["set", "add", "set"]},
    ),
    Case(
        "changed(x, x > 0, y, how), changed(x, np.argmax(x), y, how)",
        "(4),()",
        {"how": ["set", "add"]},
    ),
    Case(
        "np.take(x, index, axis, mode=mode)",
        "(3,n)",
        {
            "index": [1, [[0, -1], [2, 2]], [7, -5], []],
            "axis": [None, 0],
            "mode": ["raise", "wrap", "clip"],
        },
        empty=False,
    ),
    Case(
        "np.take_along_axis(x, np.array(index), axis)",
        "(2,3)",
        {"index": [[[0, 0], [2, -1]], [[1, 0, 1]], [5, 0]], "axis": [1, 0, None]},
    ),
    Case("np.compress([1, 0, 1], x, axis), np.extract(x > 0, x)", "(3,4)", AXIS, traces=False),
    Case(
        "np.delete(x, index, axis)",
        "(3,4)",
        {"index": [1, [0, -1], slice(None, None, 2), 20]} | AXIS,
    ),
    Case(
        "np.insert(x, index, y, axis)",
        "(3,3),(3)",
        {"index": [1, [0, 3, 0], [2]], "axis": [0, None, 1]},
    ),
    Case("np.diagonal(x, k, *axes)", CUBE, OFFSETS | {"axes": [(), (2, 0), (-1, 1), (1, 1)]}),
    Case(
        "np.diag(x, k), np.diag(y, k), np.diagflat(x, k)", "(m,2),(n)", OFFSETS | {"k": [0, 1, -2]}
    ),
    Case("np.tril(x, k), np.triu(x, k)", "(m,n)", OFFSETS, batch=1),
    Case("np.linalg.diagonal(x, offset=1), np.linalg.matrix_transpose(x)", CUBE),
    Case("np.unravel_index(np.argmax(x), x.shape)", CUBE, constant=True),
    Case("np.tril(x), np.triu(x, 1)", "(m)"),
    Case(together("np.{}_indices_from(x)", "tril triu diag"), "(m,m)", constant=True),
]
