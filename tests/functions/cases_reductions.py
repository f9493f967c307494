"""Cases for reductions, statistics, sorting and differences."""

import numpy as np
from case_table import Case
from cases_elementwise import BOTH, POSITIVE, PROBABILITY, each, together

CUBE = "(m,n,k)"
AXES = {"axis": [None, -1, (0, 2), 1, ()], "keep": BOTH}
ONE_AXIS = {"axis": [None, 0, -1]}
MASK = np.array([True, False, True, True])
HOLES = "(x + [0, np.nan, 0, 0, np.nan]).astype(x.dtype)"
METHODS = [
    "linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf",
    "closest_observation", "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased",
    "normal_unbiased",
]  # fmt: skip
SPREAD = "var std nanvar nanstd"

CASES = [
    *each(
        "np.{}(x, axis, keepdims=keep)",
        "sum prod mean max min ptp var std",
        signature=CUBE,
        options=AXES,
    ),
    *each(
        "np.{}(x, axis, keepdims=keep)",
        "nansum nanprod nanmean nanmax nanmin nanvar nanstd",
        signature=CUBE,
        options=AXES,
    ),
    *each(
        "np.{}(x, axis, keepdims=keep)",
        "median nanmedian",
        signature=CUBE,
        options=AXES | {"axis": [None, -1, (0, 2), 0]},
        empty=False,
    ),
    Case("np.median(x, 0), np.nanmedian(x)", "(m,3)"),
    Case(together("np.{}(x)", "sum prod mean amax amin var median cumsum cumprod")),
    Case(
        together(
            f"np.{{}}({HOLES}, -1)",
            "nansum nanprod nanmean nanmax nanmin nanvar nanstd nanmedian nancumsum nancumprod",
        ),
        "(m,5)",
        dtypes="f",
    ),
    *each(
        "np.{}(x, axis, initial=start, where=mask)",
        "sum prod max min nansum nanprod nanmax",
        signature="(m,4)",
        options={"axis": [None, 0, 1], "start": [0.7, -1], "mask": [True, MASK]},
        dtypes="fl",
    ),
    *each(
        "np.{}(x, axis, where=mask)",
        f"mean nanmean {SPREAD}",
        signature="(m,4)",
        options={"axis": [None, 1], "mask": [MASK]},
    ),
    *each(
        "np.{}(x, 1, **keywords)",
        SPREAD,
        signature="(m,4)",
        options={"keywords": [{"ddof": 1}, {"correction": 1.5}, {"ddof": 1, "correction": 1}]},
    ),
    Case("np.var(x, 1, mean=y), np.std(x, 1, mean=y)", "(m,n),(m,1)", dtypes="f"),
    Case(
        together("np.{}(x, 0, np.float64)", "sum prod mean var std cumsum cumprod nansum"), "(3,n)"
    ),
    Case(
        together("np.{}(x, axis, keepdims=keep)", "any all count_nonzero"),
        CUBE,
        AXES,
        constant=True,
    ),
    Case(
        "np.any(x > 0, 1, where=mask), np.all(x > 0, where=mask)",
        "(m,4)",
        {"mask": [MASK]},
        constant=True,
    ),
    *each(
        "np.{}(x, axis, keepdims=keep)",
        "argmax argmin nanargmax nanargmin",
        signature=CUBE,
        options=ONE_AXIS | {"keep": BOTH},
        constant=True,
    ),
    Case(
        "np.average(x, axis, returned=flag, keepdims=flag)",
        CUBE,
        ONE_AXIS | {"flag": BOTH},
        empty=False,
    ),
    Case(
        "np.average(x, axis, y, True, keepdims=keep)",
        "(m,n),(m,n)",
        ONE_AXIS | {"keep": BOTH},
        [None, POSITIVE],
    ),
    Case("np.average(x, 1, y), np.average(x, (2, 0), z)", "(m,n,k),(n),(k,m)", domain=POSITIVE),
    Case(
        "np.cov(x, rowvar=rows, bias=bias, ddof=ddof)",
        "(3,4)",
        {"rows": BOTH, "bias": BOTH, "ddof": [None, 0, 2]},
    ),
    Case("np.cov(x), np.cov(x, y), np.cov(x, y, rowvar=False)", "(4),(4)"),
    Case(
        "np.cov(x, fweights=f, aweights=y, ddof=ddof)",
        "(m,4),(4)",
        {"f": [None, [1, 3, 0, 2]], "ddof": [None, 0, 2]},
        POSITIVE,
        edges=False,
        empty=False,
    ),
    Case("np.cov(x, fweights=[1, 2, 3], dtype=x.dtype)", "(m,3)", dtypes="", empty=False),
    Case("np.corrcoef(x, rowvar=rows)", "(3,4)", {"rows": BOTH}),
    Case("np.corrcoef(x, y), np.corrcoef(x)", "(5),(5)"),
    Case("np.bincount([2, 0, 2, 5], x, minlength=least)", "(4)", {"least": [0, 8]}),
    # Order
    Case("np.sort(x, axis)", CUBE, ONE_AXIS),
    Case("np.argsort(x, axis, kind='stable')", CUBE, ONE_AXIS, constant=True),
    Case("np.partition(x, kth)[..., kth]", "(m,4)", {"kth": [0, -2, 4]}, empty=False),
    Case("np.take_along_axis(x, np.argpartition(x, 2, 1), 1)[:, 2]", "(m,4)"),
    Case(
        "np.unique(x, flag, flag, flag, axis)",
        "(m,n)",
        {"flag": BOTH, "axis": [None, 0]},
        traces=False,
    ),
    Case(
        "np.quantile(x, [0, 0.25, 0.4, 0.5, 0.93, 1], -1, method=method)",
        "(2,n)",
        {"method": METHODS},
        dtypes="fl",
        empty=False,
    ),
    *each(
        "np.{}(x, q, axis, keepdims=keep)",
        "quantile percentile",
        signature=CUBE,
        options={"q": [0.3, [[0.1], [0.9]], 101], "axis": [None, (0, 2), 1], "keep": BOTH},
        dtypes="fl",
        empty=False,
    ),
    Case(
        "np.quantile(x, y, 0)",
        "(m,n),(k)",
        domain=[None, PROBABILITY],
        dtypes="",
        edges=False,
        empty=False,
    ),
    Case(
        f"np.nanquantile({HOLES}, [0.2, 0.7], axis, method=method)",
        "(m,5)",
        {"axis": [1, None], "method": ["linear", "hazen", "nearest"]},
        dtypes="",
        empty=False,
    ),
    Case(
        "np.nanpercentile(x, 35, axis, keepdims=keep)",
        CUBE,
        ONE_AXIS | {"keep": BOTH},
        dtypes="fl",
        empty=False,
    ),
    Case(
        "np.searchsorted(np.sort(x), y, side), np.searchsorted(x, 0.5, sorter=np.argsort(x))",
        "(m),(n,k)",
        {"side": ["left", "right"]},
        constant=True,
    ),
    Case(
        "np.digitize(x, bins, right)",
        options={"bins": [[-1, 0, 1], [1, 0.5, -1], [0, 2, 1]], "right": BOTH},
        constant=True,
    ),
    Case(
        together("np.{}(np.rint(x))", "nonzero flatnonzero argwhere where"),
        "(m,n)",
        constant=True,
        traces=False,
    ),
    Case(
        "np.nonzero(x), np.flatnonzero(x), np.argwhere(x), np.where(x)",
        "(m,n)",
        constant=True,
        traces=False,
    ),
    # Beside an infinity, NumPy's arithmetic for this method gives NaN in place of the element.
    Case(
        "np.quantile(x, [0, 0.25, 0.4, 1], method='averaged_inverted_cdf')",
        "(4)",
        dtypes="fl",
        edges=False,
    ),
    # Along a sequence
    *each(
        "np.{}(x, axis)", "cumsum cumprod nancumsum nancumprod", signature=CUBE, options=ONE_AXIS
    ),
    *each(
        "np.{}(x, axis=axis, include_initial=flag)",
        "cumulative_sum cumulative_prod",
        signature="(m,n)",
        options=ONE_AXIS | {"flag": BOTH},
    ),
    Case("np.diff(x, order, axis)", "(m,n)", {"order": [1, 2, 0, 5, -1], "axis": [0, -1]}),
    Case("np.diff(x, prepend=y, append=z), np.diff(x, axis=0, prepend=0)", "(m,n),(m,k),()"),
    Case("np.ediff1d(x), np.ediff1d(x, to_end=y, to_begin=[1, 2])", "(m,n),(k)"),
    Case(
        "np.unwrap(4 * x, axis=axis, **keywords)",
        "(m,n)",
        {"axis": [0, -1], "keywords": [{}, {"period": 4}, {"period": 3, "discont": 2}]},
        dtypes="fl",
    ),
    Case(
        "np.gradient(x, *steps, edge_order=order)",
        "(3,4)",
        {"steps": [(), (0.5,), (2, [0, 1, 3, 7])], "order": [1, 2]},
        dtypes="fl",
        edges=False,
    ),
    Case("np.gradient(x, axis=axis)", "(m,n)", {"axis": [None, 0, (-1,)]}, dtypes="fl"),
    Case(
        "np.gradient(x, np.cumsum(y), edge_order=order), np.gradient(x, y[0])",
        "(5),(5)",
        {"order": [1, 2]},
        [None, POSITIVE],
        dtypes="f",
        edges=False,
    ),
]
