"""Picks the threads that reach furthest, as expressions over the integers of a launch.

The choice is a guess. What makes a claim certain is that its condition is then evaluated, exactly,
for the thread and the iterations that were chosen.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from cudrv._code.ptx.claims import Claim, Counter
from cudrv._code.ptx.conditions import Conditions, Rewriter
from cudrv._code.ptx.expressions import LEAF, Node
from cudrv._code.ptx.linear import Form, Forms, Inequality, rough, varies
from cudrv._code.ptx.program import AND, DIV, EQ, HIGHEST, LT, MAX, MIN, MUL, REM, SUB

_Rewrite = Callable[[Node], Node]
_Pushes = tuple[tuple[Node, Node], ...]
"""Variables in the order in which they are chosen, each with the condition for going upwards."""


class Witness(NamedTuple):
    """The `indices` of a block and a thread, which `is_real` if it makes the claim's access."""

    claim: Claim
    is_real: Node
    offset: Node
    size: Node
    indices: tuple[Node, ...]
    iterations: tuple[Node, ...]


class Witnesses:
    """`indices` has the highest value of each index of the block and then of the thread."""

    def __init__(self, graph: Conditions, indices: dict[Node, Node]) -> None:
        self._graph, self._indices, self._lane = graph, indices, list(indices)[3]
        self._forms = Forms(graph, self._lane)
        self._splits: dict[int, tuple[_Rewrite, dict[Node, Node]]] = {}
        self._rewriters: dict[object, Rewriter] = {}
        self._choices: dict[object, dict[Node, Node]] = {}
        self._found: dict[object, list[Witness]] = {}
        self._counts: dict[Node, tuple[Form, Node] | None] = {}

    def of(self, claim: Claim) -> Iterator[Witness]:
        """Those for the lowest and the highest offset, in each way of meeting the condition."""
        key = claim.offset, claim.size, claim.condition, claim.is_defined, claim.counters
        if key in self._found:  # Arrays are often indexed alike.
            yield from (Witness(claim, *each[1:]) for each in self._found[key])
            return
        found = self._found[key] = []
        for each in self._search(claim):
            found.append(each)
            yield each

    def _search(self, claim: Claim) -> Iterator[Witness]:
        cuts = self._forms.cuts(claim.offset) | self._forms.cuts(claim.condition)
        for counter in claim.counters:
            cuts |= self._forms.cuts(counter.went_on)
        yield from self._candidates(claim, self._with({}), self._indices)
        if cuts:
            yield from self._candidates(claim, *self._split_lane(cuts))

    def _candidates(
        self, claim: Claim, split: _Rewrite, limits: dict[Node, Node]
    ) -> Iterator[Witness]:
        graph, forms = self._graph, self._forms
        offset, condition = split(claim.offset), split(claim.condition)
        if self._lane not in limits:
            is_past = graph.test(LT, self._indices[self._lane], split(self._lane))
            condition = graph.both(condition, graph.negated(is_past))
        counters = [Counter(c.variable, split(c.most), split(c.went_on)) for c in claim.counters]
        is_real = graph.make(AND, condition, split(claim.is_defined))
        aims: list[tuple[dict[Node, Node], Node, bool]] = [({}, offset, True), ({}, offset, False)]
        if forms.of(offset).is_rough:  # The first thread is as good a guess as any.
            aims.append(({}, graph.zero, False))
        if count := self._trip_count(offset) or self._trip_count(condition):
            last = self._last_thread(*count, limits)
            aims += ((last, offset, True), (last, offset, False))
        ways = [condition]
        if not count and not counters and (choice := forms.choice(offset)):
            ways = [graph.both(condition, each) for each in (choice, graph.negated(choice))]
        for (start, aim, is_upwards), way in product(aims, ways):
            for case in forms.cases(self._with(start, is_final=False)(way)):
                put = self._with(self._choose(aim, case, counters, limits, start, is_upwards))
                if (holds := put(is_real)) is not graph.zero:
                    indices = tuple(map(put, map(split, self._indices)))
                    iterations = tuple([put(each.variable) for each in counters])
                    size = put(split(claim.size))
                    yield Witness(claim, holds, put(offset), size, indices, iterations)

    def _with(self, values: dict[Node, Node], is_final: bool = True) -> _Rewrite:
        key = is_final, *values.items()
        if key not in self._rewriters:
            self._rewriters[key] = Rewriter.of(self._graph, dict(values), is_final)
        return self._rewriters[key].rewrite

    def _split_lane(self, cuts: int) -> tuple[_Rewrite, dict[Node, Node]]:
        """Divide `threadIdx.x` where masks and shifts do, such as into a warp and a lane.

        Return what rewrites it as the sum of its parts, and the highest value of each variable.
        """
        graph, forms = self._graph, self._forms
        if cuts not in self._splits:
            limits, total = dict(self._indices), graph.zero
            bits = [0, *(bit for bit in range(10) if cuts >> bit & 1), 10]
            del limits[self._lane]
            for low, high in reversed(list(pairwise(bits))):
                field = graph.variable(0, (1 << high - low) - 1, 1)
                limits[field] = graph.constant(field.high)
                forms.fields.add(field)
                total = graph.add(total, graph.make(MUL, field, graph.constant(1 << low)))
            self._splits[cuts] = self._with({self._lane: total}, is_final=False), limits
        return self._splits[cuts]

    def _trip_count(self, node: Node) -> tuple[Form, Node] | None:
        """The division by which an unrolled loop counts a thread's iterations, if any."""
        if not varies(node) or node.op == LEAF:
            return None
        if node not in self._counts:
            self._graph.spend()
            found = self._trip_count(node.a) or self._trip_count(node.b) or self._trip_count(node.c)
            if not found and (parts := self._forms.quotient(node)):
                form = self._forms.of(parts[0])
                factors = [form.terms[each] for each in form.terms if each.high != HIGHEST]
                if factors and all(factor.sample < 0 for factor in factors):
                    found = form, parts[1]
            self._counts[node] = found
        return self._counts[node]

    def _last_thread(
        self, dividend: Form, divisor: Node, limits: dict[Node, Node]
    ) -> dict[Node, Node]:
        """The thread for which that division is exact. It is the one that gets the last element."""
        graph, start = self._graph, self._graph.zero
        terms = {v: factor for v, factor in dividend.terms.items() if v in limits}
        for variable, factor in terms.items():
            start = graph.make(SUB, start, graph.make(MUL, variable, factor))
        form = self._forms.of(start)
        bound = start, graph.make(REM, graph.add(dividend.rest, divisor), divisor)
        return self._pushed(self._pushes(form, True), (bound,), limits, {})

    def _choose(
        self,
        offset: Node,
        case: tuple[Inequality, ...],
        counters: Sequence[Counter],
        limits: dict[Node, Node],
        start: dict[Node, Node],
        is_upwards: bool,
    ) -> dict[Node, Node]:
        """A value for every variable, beside those in `start`, that pushes the offset one way."""
        graph, forms, put = self._graph, self._forms, self._with(start, is_final=False)
        open_limits = {variable: most for variable, most in limits.items() if variable not in start}
        went_on: dict[Inequality, Node] = {}
        for counter in counters:
            most = put(counter.most)
            open_limits[counter.variable] = graph.constant(HIGHEST) if varies(most) else most
            if varies(most):
                for each in (forms.cases(put(counter.went_on)) or [()])[0]:
                    if self._difference(each).terms.get(counter.variable, graph.zero).sample > 0:
                        went_on[each] = counter.variable
        pushes = self._pushes(forms.of(put(offset)), is_upwards)
        mosts = tuple(each.most for each in counters)
        key = pushes, case, mosts, *open_limits.items(), *went_on, *start.values()
        if key not in self._choices:
            # A thread that has more iterations goes first, and one that does not matter goes last.
            first: dict[Node, Node] = {}
            for counter in counters:
                pushed = self._pushes(rough(forms.of(put(counter.most))), True)
                first |= {v: up for v, up in pushed if v in limits and up is graph.one}
            order = {v: up for v, up in first.items() if v not in dict(pushes)} | dict(pushes)
            order |= {variable: graph.zero for variable in open_limits if variable not in order}
            chosen = start | self._pushed(
                tuple(order.items()), (*case, *went_on), open_limits, went_on
            )
            for counter in counters:  # Only now is each limit known exactly.
                most = self._with(chosen)(counter.most)
                chosen[counter.variable] = graph.make(MIN, chosen[counter.variable], most)
            self._choices[key] = chosen
        return self._choices[key]

    def _pushes(self, form: Form, is_upwards: bool) -> _Pushes:
        """The variables with the largest factors go first, as the digits of a number do."""
        graph = self._graph
        order = sorted(form.terms, key=lambda v: (-abs(form.terms[v].sample), v.number))
        signs = [self._is_negative(form.terms[variable]) for variable in order]
        if form.is_rough or len(set(signs)) == 1:  # If all flip together, the two ends swap.
            signs = [graph.constant(int(form.terms[each].sample < 0)) for each in order]
        ups = [graph.make(EQ, sign, graph.zero) if is_upwards else sign for sign in signs]
        return tuple(zip(order, ups, strict=True))

    def _is_negative(self, factor: Node) -> Node:
        while factor.op == MUL and (factor.a.low > 0 or factor.b.low > 0):
            factor = factor.b if factor.a.low > 0 else factor.a
        return self._graph.make(LT, factor, self._graph.zero)

    def _difference(self, bound: Inequality) -> Form:
        return self._forms.of(self._graph.make(SUB, *bound))

    def _pushed(
        self,
        pushes: _Pushes,
        bounds: Sequence[Inequality],
        limits: dict[Node, Node],
        went_on: dict[Inequality, Node],
    ) -> dict[Node, Node]:
        """Push each variable in turn as far as it can while later ones can meet the bounds."""
        graph, make = self._graph, self._graph.make
        forms = {bound: self._difference(bound) for bound in bounds}
        terms = {bound: dict(form.terms) for bound, form in forms.items() if not form.is_rough}
        room = {bound: make(SUB, graph.zero, forms[bound].rest) for bound in terms}
        chosen = {}
        for variable, goes_up in pushes:
            highest, lowest = limits[variable], graph.zero
            factors = {
                bound: each.pop(variable) for bound, each in terms.items() if variable in each
            }
            if goes_up is graph.zero and not factors:
                chosen[variable] = lowest
                continue
            for bound, factor in factors.items():
                if goes_up is (graph.zero if factor.sample > 0 else graph.one):
                    continue
                free = room[bound]
                for other, weight in terms[bound].items():
                    if weight.sample < 0 and limits[other].low != HIGHEST:
                        free = make(SUB, free, make(MUL, weight, limits[other]))
                if factor.sample > 0:
                    highest = make(MIN, highest, make(DIV, free, factor))
                else:
                    step = make(SUB, graph.zero, factor)
                    needed = make(DIV, graph.add(make(SUB, step, free), -1), step)  # Rounded up.
                    lowest = make(MAX, lowest, needed)
            highest, lowest = make(MAX, highest, graph.zero), make(MIN, lowest, limits[variable])
            value = graph.select(goes_up, highest, lowest)
            chosen[variable] = value
            for bound, factor in factors.items():
                room[bound] = make(SUB, room[bound], make(MUL, factor, value))
                if went_on.get(bound) is variable:  # The first iteration follows no test.
                    room[bound] = graph.select(value, room[bound], graph.constant(HIGHEST // 2))
        return chosen
