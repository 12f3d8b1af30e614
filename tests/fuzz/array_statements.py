"""The statements that array programs are made of. Most tries do not fit, and are made again."""

from typing import NamedTuple

import numpy as np

from fuzz import library_calls
from fuzz.inputs import DTYPES, FLOATS, INTEGERS, spelt
from fuzz.soundness import is_float

_SLICES = [":", ":", ":", "1:", ":-1", "::2", "::-1", "1:-1", "2:5", "0", "-1", "None", "-2::-3"]
_NUMBERS = ["2", "3", "1", "0", "-1", "7", "100", "True", "0.5", "0.1", "-2.5", "-0.0", "1e-40"]
_NUMBERS += ["np.inf", "np.nan", "np.float32(1.5)", "np.int8(-3)", "np.uint64(5)", "s", "s", "s"]
_OPERATORS = ["+", "+", "-", "-", "*", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"]
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
_EXACT_FUNCTIONS = ["abs", "negative", "square", "sqrt", "floor", "ceil", "trunc", "rint", "sign"]
_EXACT_FUNCTIONS += ["isnan", "isinf", "isfinite", "logical_not", "invert", "bitwise_count"]
_MATH_FUNCTIONS = ["exp", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "tanh", "tanh"]
_MATH_FUNCTIONS += ["sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh"]


class Statement(NamedTuple):
    """A value to be named, or an update. The other strings are expressions of `soundness`."""

    text: str
    condition: str = "True"
    # How many elements it makes, where that may be far more than its operands have.
    cost: str = "0"
    is_update: bool = False
    is_inexact: bool = False


class Statements:
    """`scope` has the variables of the first call, and `inexact` the precision of some of them."""

    def __init__(self, rng, scope, inexact):
        self.rng, self.choose, self.scope, self.inexact = rng, rng.choice, scope, inexact

    def family(self):
        weights = {
            self.arithmetic: 14,
            self.function: 4,
            self.selection: 5,
            self.cast: 6,
            self.view: 7,
            self.join: 4,
            self.gather: 4,
            self.reduction: 12,
            self.scan: 4,
            self.product: 7,
            self.library_value: 24,
            self.library_update: 5,
            self.update: 10,
            self.loop: 2,
            self.math: 4,
            self.inexact_reduction: 4,
            self.after_inexact: 8 * bool(self.inexact),
        }
        return self.rng.choices(list(weights), list(weights.values()))[0]

    # Operands

    def name(self):
        names = [name for name in self.scope if name not in self.inexact]
        return self.choose(names[-2:] if self.rng.random() < 0.55 else names)

    def rank(self, name):
        return np.ndim(self.scope[name])

    def axis(self, name):
        return self.choose([-1, self.rng.randrange(max(self.rank(name), 1))])

    def axes(self, name):
        several = self.rng.sample(range(self.rank(name)), self.rng.randint(0, self.rank(name)))
        return self.choose([None, self.axis(name), self.axis(name), tuple(several)])

    def sliced(self, name):
        return f"{name}[{', '.join(self.rng.choices(_SLICES, k=self.rank(name))) or '...'}]"

    def operand(self):
        name = self.name()
        return self.choose([name] * 6 + [f"{name}.T", self.sliced(name)])

    def partner(self):
        kind = self.rng.random()
        if kind < 0.05:
            return f"{self.name()}.shape[{self.choose([0, -1])}]"
        return self.choose(_NUMBERS) if kind < 0.25 else self.operand()

    def whole(self, name):
        """The variable, or small whole numbers made from it, of which floats make exact sums."""
        dtype = spelt(self.choose([*FLOATS, "float32", "int8", "int8", "uint8", "int16"]))
        if is_float(self.scope[name]):
            made = [f"np.rint({name}).clip(-3, 3)", f"np.sign({name})"]
        else:
            made = [f"({name} % 4).astype({dtype})"]
        return self.choose([name, name, name, *made, f"({name} > 0).astype({dtype})"])

    # Exact values

    def arithmetic(self):
        a, b = self.rng.sample([self.operand(), self.partner()], 2)
        if self.rng.random() < 0.1:
            name = self.name()
            a, b = self.sliced(name), self.sliced(name)
        operator = self.choose([*_OPERATORS, self.choose(_COMPARISONS)])
        return Statement(f"{a} {operator} {b}", cost=f"elements({a}, {b})")

    def function(self):
        a, b = self.operand(), self.partner()
        pair = f"elements({a}, {b})"
        binary = self.choose(["fmod", "logical_and", "logical_or", "logical_xor"])
        return self.choose(
            [
                *[Statement(f"np.{self.choose(_EXACT_FUNCTIONS)}({a})")] * 6,
                Statement(f"np.{binary}({a}, {b})", cost=pair),
                Statement(f"np.copysign({a}, {b})", f"has_no_nan({b})", pair),
                Statement(f"np.signbit({a})", f"has_no_nan({a})"),
                Statement(f"{a} ** {self.choose([0, 1, 2, 3, 5])}", f"not is_float({a})"),
                Statement(f"{a} ** ({b})", f"not is_float(np.add({a}, {b}))", pair),
                Statement(f"np.nan_to_num({a})"),
            ]
        )

    def selection(self):
        a, b, c, d = self.operand(), self.partner(), self.partner(), self.operand()
        extreme = self.choose(["maximum", "minimum", "maximum", "fmax", "fmin"])
        test, cost = f"{a} {self.choose(_COMPARISONS)} {b}", f"elements({a}, {b}, {c}, {d})"
        return self.choose(
            [
                Statement(f"np.where({test}, {d}, {c})", cost=cost),
                Statement(f"np.where({a}, {b}, {d})", cost=cost),
                Statement(f"np.{extreme}({a}, {b})", f"has_one_zero({a}, {b})", cost),
                Statement(f"np.{extreme}({a}, {b}) + 0", cost=cost),
                Statement(f"np.clip({a}, 1, {self.choose(['2', '100', '2.5'])})"),
                Statement(f"np.{self.choose(['tril', 'triu'])}({a}, {self.choose([0, 1, -2])})",
                          f"np.ndim({a}) > 1"),
            ]
        )  # fmt: skip

    def cast(self):
        a, dtype = self.operand(), spelt(self.choose(DTYPES))
        held = f"np.where(abs({a}) < 100, {self.choose([a, f'abs({a})'])}, 1)"
        bits = spelt(self.choose(INTEGERS))
        return self.choose(
            [
                *[Statement(f"{a}.astype({dtype})", f"converts({a}, {dtype})")] * 5,
                Statement(f"{held}.astype({dtype})", f"converts({held}, {dtype})"),
                Statement(
                    f"{a}.view({bits})",
                    f"has_no_nan({a}) and {a}.dtype.isnative and {a}.itemsize == {bits}().itemsize",
                ),
            ]
        )

    def view(self, a=None):
        a = a or self.name()
        rank = self.rank(a)
        shape = self.choose(["-1", "-1, 1", "2, -1", "-1, 3", f"{a}.shape[::-1]", f"len({a}), -1"])
        return Statement(
            self.choose(
                [
                    *[self.sliced(a)] * 3,
                    f"{a}.transpose({self.rng.sample(range(rank), rank)})",
                    f"{a}.T",
                    *[f"{a}.reshape({shape})"] * 2,
                    f"{a}.T.copy()",
                    f"np.broadcast_to({a}, (2, *{a}.shape))",
                    f"{a}[: len({a}) // 2]",
                    f"{a}.diagonal({self.choose([0, 1, -2])})",
                    f"np.lib.stride_tricks.sliding_window_view({a}, 3, {self.axis(a)})",
                ]
            )
        )

    def join(self):
        a, b = self.name(), self.operand()
        axis, mode = self.axis(a), self.choose(["constant", "edge", "reflect", "wrap"])
        return Statement(
            self.choose(
                [
                    f"np.concatenate([{a}, {b}], axis={axis})",
                    f"np.concatenate([{self.sliced(a)}, {b}, {a}], axis={axis})",
                    f"np.concatenate([{a} + 1, {a}], axis={axis})",
                    f"np.stack([{a}, {b}], axis={axis})",
                    f"np.roll({a}, {self.choose([1, -2, 17])}, {self.choose([None, axis])})",
                    f"np.pad({a}, (1, 2), '{mode}')",
                    f"np.repeat({a}, {self.choose([2, 3])}, {axis})",
                    f"np.tile({a}, 2)",
                    f"np.diff({a}, axis={axis})",
                    f"np.zeros_like({a})",
                    f"np.arange({a}.shape[{axis}])",
                ]
            )
        )

    def indices(self, a, axis):
        """Some are negative, and with no remainder some may be out of range."""
        b, size = self.operand(), f"{a}.shape[{axis}]"
        integers = f"{b}.astype(np.{self.choose(['int64', 'int64', 'int32'])})"
        text = self.choose([f"{integers} % {size}", f"{integers} % {size} - 1", integers])
        return text, f"converts({b}, np.int32)", f"{b}.size * {a}.size // max({size}, 1)"

    def gather(self):
        a = self.name()
        axis = self.axis(a)
        at, *limits = self.indices(a, axis)
        forms = [
            f"np.take({a}, {at}, axis={axis})",
            f"{a}[{'..., ' if axis == -1 else ':, ' * axis}{at}]",
            f"np.take_along_axis({a}, {at}, {axis})",
        ]
        if axis in (1, -1) and self.rank(a) == 2:
            forms.append(f"{a}[np.arange(len({a})), {at}]")
        return Statement(self.choose(forms), *limits)

    def reduction(self):
        name = self.name()
        axes, keeps = self.axes(name), self.rng.random() < 0.5
        how = f"axis={axes}{', keepdims=True' * keeps}"
        terms, dtype = self.whole(name), spelt(self.choose(["float32", "float64", "int32"]))
        extreme, place = self.choose(["max", "min"]), self.choose(["argmax", "argmin"])
        exact_sum = f"sums_exactly({terms}, {axes})"
        return self.choose(
            [
                *[Statement(f"{terms}.sum({how})", exact_sum)] * 3,
                Statement(f"{name} - {terms}.sum(axis={axes}, keepdims=True)", exact_sum),
                Statement(
                    f"{terms}.sum({how}, dtype={dtype})", f"sums_exactly({terms}, {axes}, {dtype})"
                ),
                Statement(f"{name}.prod({how})", f"multiplies_alike({name}, {axes})"),
                Statement(f"{name}.{extreme}({how})", f"has_one_zero({name})"),
                Statement(f"{name}.{extreme}({how}) + 0"),
                Statement(f"{name} == {name}.{extreme}(axis={axes}, keepdims=True)"),
                *[Statement(f"{name}.{place}({how})")] * 2,
                Statement(f"({name} > {self.choose('023')}).{self.choose(['any', 'all'])}({how})"),
                Statement(f"np.bitwise_{self.choose(['and', 'or'])}.reduce({name}, {how})"),
            ]
        )

    def scan(self):
        name = self.name()
        axis, terms = self.axis(name), self.whole(name)
        along, extreme = self.choose([None, axis, axis]), self.choose(["maximum", "minimum"])
        return self.choose(
            [
                *[Statement(f"{terms}.cumsum({along})", f"sums_exactly({terms}, {along})")] * 3,
                Statement(f"{name}.cumprod({along})"),
                Statement(f"np.{extreme}.accumulate({name}, {axis}) + 0"),
            ]
        )

    def product(self):
        a, b = (self.whole(self.name()) + self.choose(["", "", ".T", ".mT"]) for _ in "ab")
        forms = [f"{a} @ {b}", f"{a} @ {b}", f"np.einsum('ij,jk->ki', {a}, {b})"]
        if self.rng.random() < 0.3:
            narrow = self.choose(["np.int8", "np.int8", "np.uint8", "np.int16", "bfloat16"])
            wider = "np.float32" if narrow == "bfloat16" else "np.int32"
            fits = f"converts({a}, {narrow}) and converts({b}, {narrow}) and "
            a, b = (f"{x}.astype({narrow}).astype({wider})" for x in (a, b))
            forms = [f"{a} @ {b}"]
        else:
            fits = ""
        text = self.choose(forms)
        return Statement(
            text,
            f"{fits}contracts_exactly({a}, {b}, widens={'einsum' not in text})",
            f"product_elements({a}, {b})",
        )

    def library_value(self):
        return self.library_call(library_calls.VALUES)

    def library_call(self, templates, also="True"):
        condition, text = self.choose([(c, text) for c in templates for text in templates[c]])
        a, rng = self.name(), self.rng
        words = {"a": a, "b": self.operand(), "c": self.operand(), "p": self.partner()}
        words |= {"i": rng.randint(-3, 3), "j": rng.randint(-3, 5), "n": rng.randint(1, 3)}
        words |= {"d": self.axis(a), "e": self.axis(a), "t": spelt(self.choose(DTYPES))}
        words["mask"] = f"({a} {self.choose(_COMPARISONS)} {self.choose('012')})"
        words["p"] = f"({words['p']})"
        used = [words[word] for word in "abcp" if f"{{{word}}}" in text]
        cost = f"greatest_elements({', '.join(used)})"
        return Statement(text.format(**words), f"{also} and {condition}".format(**words), cost)

    # Updates

    def library_update(self):
        # NumPy lets a few of these write to a copy of a scalar, where loopcast refuses them.
        return self.library_call(library_calls.UPDATES, "type({a}) is np.ndarray")._replace(
            is_update=True
        )

    def update(self):
        a, b, operator = self.name(), self.partner(), self.choose("+-*^+-")
        part, other = self.sliced(a), self.choose([self.sliced(a), self.sliced(self.name())])
        at, fits, cost = self.indices(a, 0)
        both = f"elements({a}, {b})"
        forms = [
            Statement(f"{part} = {b}", f"assigns({part}, {b})"),
            *[Statement(f"{part} = {other}", f"assigns({part}, {other})")] * 2,
            *[Statement(f"{part} {operator}= {other}", f"np.ndim({part})")] * 2,
            Statement(f"{a} {operator}= {b}"),
            Statement(f"np.flip({a}, {self.axis(a)})[...] = {a}", f"np.ndim({a}) > 1"),
            Statement(f"{a}[...] = {a} * {b}", f"converts({a} * {b}, {a}.dtype)", both),
            Statement(f"{a}[{a} > {b}] = 7", cost=both),
            Statement(f"np.subtract({b}, {a}, out={a})"),
            Statement(
                f"{a}[{at}] = {b}",
                f"{fits} and assigns_in_order({a}, {at}, {b})",
                cost,
            ),
            Statement(f"np.add.at({a}, {at}, 1)", f"{fits} and scatters_into({a})", cost),
        ]
        return self.choose(forms)._replace(is_update=True)

    def loop(self):
        a, b, operator = self.name(), self.partner(), self.choose("+-*^")
        body = self.choose(
            [
                f"{a}[t] {operator}= {a}[t - 1]",
                f"{a}[..., t:] {operator}= {a}[..., :-t]",
                f"{a}[1:-1] = {a}[2:] {operator} {a}[:-2]",
                f"{a} {operator}= {b} * t",
            ]
        )
        text = f"for t in range(1, {self.choose('34')}):\n    {body}"
        return Statement(text, f"np.ndim({a})", f"elements({a}, {b})", is_update=True)

    # Inexact values

    def math(self):
        a, b = self.operand(), self.operand()
        binary = self.choose(["arctan2", "hypot", "power"])
        forms = [
            *[Statement(f"np.{self.choose(_MATH_FUNCTIONS)}({a})")] * 5,
            Statement(
                f"np.{binary}({a}, {b})",
                f"is_float({a}) and {a}.dtype == {b}.dtype and np.ndim({b})",
                f"elements({a}, {b})",
            ),
        ]
        return self.choose(forms)._replace(is_inexact=True)

    def inexact_reduction(self):
        a = self.name()
        axes, axis = self.axes(a), self.axis(a)
        total, spread = self.choose(["sum", "mean"]), self.choose(["var", "std"])
        steady = f"is_float({a}) and sums_steadily(abs({a}), {axes})"
        powers = f"np.exp({a} - {a}.max({axis}, keepdims=True))"
        b = self.operand()
        forms = [
            *[Statement(f"abs({a}).{total}({axes})", steady)] * 2,
            *[Statement(f"{a}.{spread}({axes})", f"varies_steadily({a}, {axes})")] * 2,
            Statement(
                f"{powers} / {powers}.sum({axis}, keepdims=True)",
                f"is_float({a}) and sums_exactly({a}, ()) and sums_steadily({powers}, {axis})",
            ),
            # Errors grow with the length of a sum that runs in order.
            Statement(
                f"abs({a}).cumsum({axis})",
                f"is_float({a}) and sums_steadily(abs({a}), {axis}) and {a}.shape[{axis}] < 70",
            ),
            Statement(
                f"abs({a}) @ abs({b})",
                f"{a}.dtype == {b}.dtype and is_float({a}) and is_moderate({a}, {b}) "
                f"and {a}.shape[-1] < 70 and np.all(abs(wide({a})) @ abs(wide({b})) < 1e4)",
                f"product_elements({a}, {b})",
            ),
        ]
        return self.choose(forms)._replace(is_inexact=True)

    def after_inexact(self):
        """What does not make an error larger, or leaves it behind."""
        a, b = self.choose(list(self.inexact)), self.operand()
        axes, cost = self.axes(a), f"elements({a}, {b})"
        threshold, precision = self.choose([0.3, 0.7, 11.3]), spelt(self.inexact[a].name)
        if self.rng.random() < 0.3:
            clear = f"is_clear_of({a}, precise_{a}, {threshold}, {precision})"
            return Statement(f"np.where({a} > {threshold}, {b}, 1)", clear, cost)
        forms = [
            self.view(a),
            Statement(f"{a} {self.choose('*/')} {b}", f"is_moderate({a}, precise_{a}, {b})", cost),
            Statement(f"np.where({b} > 1, {a}, 2)", cost=cost),
            Statement(f"{a}.astype({spelt(self.choose(FLOATS))})", f"is_moderate({a})"),
            Statement(
                f"abs({a}).sum({axes})", f"is_moderate({a}) and sums_steadily(abs({a}), None)"
            ),
            Statement(f"abs({a}).max({axes})"),
        ]
        return self.choose(forms)._replace(is_inexact=True)
