"""Write csrc/polynomials.h: ``python tools/make_polynomials.py > csrc/polynomials.h``.

Interpolation at Chebyshev nodes comes within a small factor of the best polynomial, and each
degree below leaves an error far under the rounding of the result.
"""

from collections.abc import Callable

import mpmath as mp
import numpy as np

mp.mp.dps = 60


def exp_tail(r: mp.mpf) -> mp.mpf:
    """P in exp(r) = 1 + r + r^2 P(r)."""
    return mp.hyp1f1(1, 3, r) / 2


def log_tail(t: mp.mpf) -> mp.mpf:
    """P in 2 atanh(s) = 2 s + s^3 P(s^2)."""
    return mp.hyp2f1(1, 1.5, 2.5, t) * 2 / 3


def declare(name: str, tail: Callable, interval: list, n_terms: int, dtype: type) -> str:
    terms, error = mp.chebyfit(tail, interval, n_terms, error=True)
    lines = [f"    {float(dtype(term)).hex()},\n" for term in terms]
    return f"static const real {name}[] = {{ /* error {float(error):.1e} */\n{''.join(lines)}}};"


def main() -> None:
    print("/* Written by tools/make_polynomials.py. The highest power comes first. */")
    for guard, dtype, n_exp, n_log in [
        ("#if FL_BITS == 32", np.float32, 5, 4),
        ("#else", np.float64, 11, 10),
    ]:
        print(guard)
        print(declare("EXP_TAIL", exp_tail, [-mp.ln2 / 2, mp.ln2 / 2], n_exp, dtype))
        print(declare("LOG_TAIL", log_tail, [0, mp.mpf(1) / 9], n_log, dtype))
    print("#endif")


if __name__ == "__main__":
    main()
