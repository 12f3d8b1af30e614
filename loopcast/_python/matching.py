"""Runs `match`, as a chain of tests."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from loopcast._python.control import Truth
from loopcast._python.handlers import Handlers
from loopcast._python.proxies import real
from loopcast._python.stand_ins import type_of

# A class pattern for one of these takes the subject itself as its one argument.
_SELF_MATCHING = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)
Test = Callable[[], Truth]


class Matching(Handlers):
    def statement(self, node: ast.stmt) -> None:
        if isinstance(node, ast.Match):
            self.try_cases(node, self.evaluate(node.subject), node.cases)
        else:
            super().statement(node)

    def try_cases(self, node: ast.Match, subject: Any, cases: Sequence[ast.match_case]) -> None:
        if not cases:
            return
        pattern, guard = cases[0].pattern, cases[0].guard
        tests = [lambda: self.matches(pattern, subject), lambda: not guard or self.test(guard)]
        self.control.branch(
            self.all_hold(tests),
            lambda: self.block(cases[0].body),
            lambda: self.try_cases(node, subject, cases[1:]),
            self.source.live_after[node],
        )

    def all_hold(self, tests: Iterable[Test], is_and: bool = True) -> Truth:
        result: Truth = is_and
        for test in tests:
            if (result := self.truth(self.and_or(is_and, result, test))) is (not is_and):
                break
        return result

    def each_matches(self, pairs: Iterable[tuple[ast.pattern, Any]]) -> Truth:
        return self.all_hold(functools.partial(self.matches, *pair) for pair in pairs)

    def matches(self, pattern: ast.pattern, subject: Any) -> Truth:
        match pattern:
            case ast.MatchValue(value):
                return self.truth(self.operate(ast.Eq(), subject, self.evaluate(value)))
            case ast.MatchSingleton(value):
                return self.is_same(subject, value)
            case ast.MatchOr(options):
                tests = (functools.partial(self.matches, option, subject) for option in options)
                return self.all_hold(tests, is_and=False)
            case ast.MatchAs(_, name) | ast.MatchStar(name):
                inner = getattr(pattern, "pattern", None)
                holds = inner is None or self.matches(inner, subject)
                if name and holds is not False:
                    self.assign(ast.Name(name), subject)
                return holds
            case ast.MatchSequence(parts):
                return self.matches_sequence(parts, subject)
            case ast.MatchMapping(keys, parts, rest):
                wanted = list(map(self.evaluate, keys))
                if not (
                    issubclass(type_of(subject), Mapping) and all(k in subject for k in wanted)
                ):
                    return False
                if rest:
                    self.assign(ast.Name(rest), {k: subject[k] for k in subject if k not in wanted})
                return self.each_matches(zip(parts, (subject[k] for k in wanted), strict=True))
        assert isinstance(pattern, ast.MatchClass)
        return self.matches_class(pattern, subject)

    def matches_sequence(self, parts: Sequence[ast.pattern], subject: Any) -> Truth:
        kind = type_of(subject)
        if not issubclass(kind, Sequence) or issubclass(kind, str | bytes | bytearray):
            return False
        items = list(subject)
        for number, part in enumerate(parts):
            if isinstance(part, ast.MatchStar) and len(items) >= len(parts) - 1:
                end = len(items) - (len(parts) - number - 1)
                items[number:end] = [items[number:end]]
        return len(items) == len(parts) and self.each_matches(zip(parts, items, strict=True))

    def matches_class(self, pattern: ast.MatchClass, subject: Any) -> Truth:
        kind = self.evaluate(pattern.cls)
        if not issubclass(type_of(subject), real(kind)):
            return False
        names, values = [*pattern.kwd_attrs], []
        if pattern.patterns and not hasattr(real(kind), "__match_args__"):
            values = [subject] * issubclass(real(kind), _SELF_MATCHING)
        elif pattern.patterns:
            names[:0] = self.attribute(kind, "__match_args__")[: len(pattern.patterns)]
        try:
            values += [self.attribute(subject, name) for name in names]
        except AttributeError:
            return False
        if len(parts := [*pattern.patterns, *pattern.kwd_patterns]) != len(values):
            raise TypeError(f"{real(kind).__name__}() has too many positional sub-patterns")
        return self.each_matches(zip(parts, values, strict=True))
