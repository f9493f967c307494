"""Cases for the ufuncs, their methods, and the other functions of each element."""

from case_table import Case

POSITIVE, UNIT, PROBABILITY = (0, None), (-1, 1), (0, 1)
BOTH = [False, True]


def each(template, names, **settings):
    return [Case(template.format(name), **settings) for name in names.split()]


def together(template, names):
    """One expression that holds several, for functions that are too plain to need a case each."""
    return f"[{', '.join(template.format(name) for name in names.split())}]"


FLOAT_BINARY = "add subtract multiply divide maximum minimum fmax fmin hypot logaddexp logaddexp2"
MORE_BINARY = "arctan2 copysign remainder fmod heaviside"
TESTS = "less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor"
BITWISE = "bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm"
WHOLE = "(4 * abs({})).astype(int)"

CASES = [
    *each("np.{}(x)", "negative positive absolute exp exp2 expm1 cbrt sin cos arctan"),
    *each("np.{}(x)", "sinh cosh tanh arcsinh copy real"),
    *each(
        "np.{}(x)", "square conjugate sinc fabs deg2rad radians rad2deg degrees modf", dtypes="fl"
    ),
    *each("np.{}(x)", "frexp"),
    *each("np.{}(x)", "sqrt log log2 log10 log1p", domain=POSITIVE),
    *each("np.{}(x)", "tan arcsin arccos arctanh", domain=UNIT),
    Case("np.reciprocal(x)", dtypes="f"),
    Case("np.reciprocal(x + 5)", dtypes="l"),
    Case("np.arccosh(x)", domain=(1, None)),
    *each("np.{}(x, y)", f"{FLOAT_BINARY} {MORE_BINARY} divmod", dtypes="fl"),
    Case("np.nextafter(x, 0.5), np.nextafter.outer(x, [-9, 9])", dtypes="fl"),
    *each("np.{}(x, y)", "power float_power", domain=[POSITIVE, None], dtypes="fl"),
    Case("np.ldexp(x, [3, -2, 0])", "(m,3)"),
    Case(
        together("np.{}(x, 0.3), np.{}(-1, x)".replace("{}", "{0}"), f"fmax hypot {MORE_BINARY}"),
        dtypes="f",
    ),
    Case("x.astype(dtype)", options={"dtype": [float]}),
    Case("np.astype(4 * x, dtype)", options={"dtype": [int, bool]}, constant=True, edges=False),
    Case("np.where(x > 0, y, z), np.where(x, y, 0.5)"),
    Case("np.clip(x, y, z)"),
    Case("np.clip(x, low, high)", options={"low": [None, -0.7], "high": [0.9, None]}),
    Case("np.clip(x, max=y), np.clip(x, min=y)"),
    Case("np.nan_to_num(x), np.nan_to_num(x, nan=2.0, posinf=7, neginf=-1)"),
    Case("np.select([x < -1, x < 0.5], [y, x * y], default)", options={"default": [0, 2.5]}),
    Case("np.piecewise(x, [x < -1, x > 0], [np.sin, lambda t: t * t, 3.0])", "(m,n)", traces=False),
    Case(
        "np.choose(index, [x, y, 2 * x], mode=mode)",
        "(3),(m,3)",
        {"index": [[2, 0, 1], [4, -1, 0]], "mode": ["raise", "wrap", "clip"]},
    ),
    Case("x.sigmoid() if hasattr(x, 'relu') else special.expit(x)", dtypes="f"),
    Case("x.relu() if hasattr(x, 'relu') else np.maximum(x, 0)", dtypes="f"),
    # No gradient
    Case("(x if hasattr(x, 'detach') else bp.Value(x)).data", constant=True),
    Case(together("np.{}(x, y)", f"{TESTS} floor_divide"), constant=True),
    Case(
        together("np.{}(x)", "isnan isinf isfinite isposinf isneginf signbit logical_not"),
        constant=True,
    ),
    Case(
        together("np.{}(x)", "sign floor ceil trunc rint fix spacing imag isreal iscomplex"),
        constant=True,
    ),
    Case(
        together(f"np.{{}}({WHOLE.format('x')}, {WHOLE.format('y')})", BITWISE),
        constant=True,
        edges=False,
    ),
    Case(
        together(f"np.{{}}({WHOLE.format('x')})", "invert bitwise_count"),
        constant=True,
        edges=False,
    ),
    Case("np.round(9 * x, digits), np.around(x)", options={"digits": [0, 1, -1]}, constant=True),
    Case(
        "np.isclose(x, y, 0.3, 0.1, nan), np.allclose(x, y, atol=2, equal_nan=nan)",
        options={"nan": BOTH},
        constant=True,
    ),
    Case("np.array_equal(x, y), np.array_equal(x, x, nan)", options={"nan": BOTH}, constant=True),
    Case("np.isin(np.rint(x), np.rint(y), invert=flag)", options={"flag": BOTH}, constant=True),
    Case("np.zeros_like(x), np.ones_like(x, int), np.empty_like(x, shape=0)", constant=True),
    Case("np.full_like(x, 2.5), np.full_like(x, 3, int, shape=(2,))", constant=True),
    Case("np.full_like(x, y)", "(m,n),(n)"),
    Case("np.result_type(x, 1).itemsize, np.iscomplexobj(x), np.isrealobj(x)", constant=True),
    # Methods of ufuncs
    Case(
        together("np.{}.outer(x, y)", f"{FLOAT_BINARY} {MORE_BINARY} divmod"),
        "(m),(n)",
        dtypes="fl",
    ),
    Case(
        together("np.{}.outer(x, y)", "power float_power"),
        "(m,n),(k)",
        domain=POSITIVE,
        dtypes="fl",
    ),
    Case("np.ldexp.outer(x, [1, -2])"),
    Case(together("np.{}.outer(x, y)", f"{TESTS} floor_divide"), constant=True),
    Case(
        together(f"np.{{}}.outer({WHOLE.format('x')}, {WHOLE.format('y')})", BITWISE),
        constant=True,
        edges=False,
    ),
    *each(
        "np.{}.reduce(x, **keywords)",
        FLOAT_BINARY,
        signature="(m,n)",
        options={
            "keywords": [{}, {"axis": -1, "keepdims": True}, {"axis": None}, {"initial": 0.3}]
        },
        dtypes="fl",
    ),
    *each(
        "np.{}.reduce(x, 1, where=[True, False, True])",
        "add hypot logaddexp",
        signature="(m,3)",
        dtypes="fl",
    ),
    *each(
        "np.{}.accumulate(x, axis)",
        FLOAT_BINARY,
        signature="(m,7)",
        options={"axis": [0, -1]},
        dtypes="fl",
    ),
    Case(
        together(
            "np.logical_{0}.reduce(x > 0, axis), np.logical_{0}.accumulate(x > 0, axis)",
            "and or xor",
        ),
        "(m,n)",
        {"axis": [0, 1]},
        constant=True,
    ),
    # scipy.special
    *each("special.{}(x)", "expit log_expit erf erfc erfcx ndtr log_ndtr exprel", dtypes="fl"),
    *each("special.{}(x)", "exp10 exp2 expm1 cbrt", dtypes="fl"),
    *each("special.{}(x)", "gamma gammaln digamma log1p entr", domain=POSITIVE, dtypes="fl"),
    *each("special.{}(x)", "gamma gammaln digamma", domain=(-3, -2), dtypes="fl"),
    *each("special.{}(x)", "logit ndtri erfinv erfcinv", domain=PROBABILITY, dtypes="fl"),
    *each("special.{}(x, y)", "xlogy xlog1py rel_entr kl_div", domain=POSITIVE, dtypes="fl"),
    *each("special.{}(x, y)", "beta betaln", domain=[(0, 20), (0, 3)], dtypes="f", edges=False),
    Case("special.beta(x, y)", domain=[(-1, -0.6), (2.1, 2.5)], dtypes="f", edges=False),
]
