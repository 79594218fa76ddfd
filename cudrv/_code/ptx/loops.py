"""How the registers of a loop change, and how many times it is certain to go round."""

from __future__ import annotations

from cudrv._code.ptx.conditions import Conditions, Rewriter
from cudrv._code.ptx.expressions import CONSTANT, PROVISO, UNKNOWN, Node
from cudrv._code.ptx.program import ADD, DIV, EQ, HIGHEST, LTU, MAX, MIN, MUL, SEXT, SUB, ZEXT


class Loop:
    """A loop's body is followed once, with a variable for what each register holds at its top.

    `finish` then works out those variables for any iteration. The iterations from 0 to `trips` are
    certain to start. There may be more, if the exit is not understood.
    """

    def __init__(self, graph: Conditions, outer: Loop | None) -> None:
        self._graph, self.outer = graph, outer
        self.counter = graph.variable(0, HIGHEST, 2)
        self.first: dict[Node, Node] = {}
        """Each variable's value in iteration 0."""
        self.needs = 0
        self.goes_on = self.trips = graph.zero
        """`goes_on` is the condition for another iteration, in terms of the variables."""
        self._next: dict[Node, Node] = {}
        self.steps: dict[Node, Node] = {}
        """What each iteration adds, for the variables to which it always adds the same."""
        self._irregular = 0

    def carry(self, first: Node) -> Node:
        """A new variable, for a register that enters the loop with this value."""
        variable = self._graph.variable(sample=first.sample)
        self.first[variable] = first
        self.needs |= variable.needs
        return variable

    def finish(self, goes_on: Node, following: dict[Node, Node]) -> None:
        """`following` has each variable's value in the next iteration."""
        self.goes_on, self._next = goes_on, following
        for variable, value in following.items():
            step = without(self._graph, value, variable)
            if step is None or step.needs & (self.needs | UNKNOWN):
                self._irregular |= variable.needs
            else:
                self.steps[variable] = step
        self.trips = self._trips(goes_on, {})

    def values_of(self, variable: Node) -> tuple[Node, Node]:
        """A variable's first value, and the next in terms of the variables."""
        return self.first[variable], self._next[variable]

    def at(self, variable: Node, iteration: Node) -> Node:
        """A variable's value in some iteration."""
        graph, first = self._graph, self.first[variable]
        if iteration is graph.zero:
            return first
        if variable in self.steps:
            return graph.add(first, graph.make(MUL, iteration, self.steps[variable]))
        if self._next[variable].needs & (self._irregular | UNKNOWN | PROVISO):
            return graph.unknown
        # It follows from the others, as a 64-bit copy of a 32-bit counter does.
        later = self.in_iteration(graph.add(iteration, -1)).rewrite(self._next[variable])
        return graph.select(graph.test(EQ, iteration, graph.zero), first, later)

    def in_iteration(self, iteration: Node) -> Rewriter:
        """What rewrites the variables as their values in some iteration."""
        return Rewriter(self._graph, self.needs, lambda variable: self.at(variable, iteration))

    def is_exit_known(self) -> bool:
        """Whether all that decides the exit is understood, so that none of it is from memory."""
        needs, before = self.goes_on.needs, 0
        while needs != before:
            before = needs
            self._graph.spend(len(self._next))
            for variable, value in self._next.items():
                if variable.needs & needs:
                    needs |= value.needs | self.first[variable].needs
        return not needs & UNKNOWN

    def _trips(self, condition: Node, done: dict[Node, Node]) -> Node:
        """A number of iterations, from the first on, in each of which the condition holds."""
        graph = self._graph
        if condition.op == CONSTANT:
            return graph.constant(HIGHEST * condition.low)
        if condition not in done:
            test, yes, no = (
                condition.a,
                self._trips(condition.b, done),
                self._trips(condition.c, done),
            )
            if not test.needs & (self.needs | UNKNOWN):
                trips = graph.select(test, yes, no)
            else:
                trips = graph.make(MIN, yes, no)
                for outcome, arm in ((True, yes), (False, no)):
                    if arm is not graph.zero:
                        lasts = graph.make(MIN, arm, self._lasts(test, outcome))
                        trips = graph.make(MAX, trips, lasts)
            done[condition] = graph.zero if trips is graph.unknown else trips
        return done[condition]

    def _lasts(self, test: Node, outcome: bool) -> Node:
        """For how many iterations a test of a counter against a bound keeps this outcome.

        The counter stays between its first value and the bound for that long, so it cannot wrap.
        """
        graph = self._graph
        if test.needs & UNKNOWN or (test.op == EQ and outcome):
            return graph.zero
        is_left = bool(test.a.needs & self.needs)
        moving, bound = (test.a, test.b) if is_left else (test.b, test.a)
        is_extended = moving.op in (SEXT, ZEXT)
        bits = moving.b.low if is_extended else 64
        step = self._slope(moving.a if is_extended else moving)
        if step is None or bound.needs & self.needs:
            return graph.zero
        step, first = graph.extend(step, bits, True), self.in_iteration(graph.zero).rewrite(moving)
        if test.op == EQ:
            distance = graph.extend(graph.make(SUB, bound, first), bits, True)
            return self._known(graph.make(MAX, graph.make(DIV, distance, step), graph.zero))
        rises = is_left == outcome
        room = graph.make(SUB, *((bound, first) if rises else (first, bound)))
        room = graph.add(room, -1) if outcome else room
        if test.op == LTU and is_extended:  # Here it can wrap short of a 64-bit bound.
            edge = graph.constant(moving.high if rises else moving.low)
            room = graph.make(
                MIN, room, graph.make(SUB, *((edge, first) if rises else (first, edge)))
            )
        speed = graph.make(MAX, step if rises else graph.make(SUB, graph.zero, step), graph.zero)
        count = graph.make(MAX, graph.add(graph.make(DIV, room, speed), 1), graph.zero)
        holds = graph.make(test.op, *((first, bound) if is_left else (bound, first)))
        return self._known(
            graph.select(holds, *((count, graph.zero) if outcome else (graph.zero, count)))
        )

    def _known(self, count: Node) -> Node:
        return self._graph.zero if count is self._graph.unknown else count

    def _slope(self, node: Node) -> Node | None:
        """What each iteration adds to a value, if that is always the same."""
        graph = self._graph
        graph.spend()
        if not node.needs & self.needs:
            return graph.zero
        if node.op in (ADD, SUB):
            a, b = self._slope(node.a), self._slope(node.b)
            return a and b and graph.make(node.op, a, b)
        if node.op == MUL:
            moving, factor = (node.a, node.b) if node.a.needs & self.needs else (node.b, node.a)
            slope = None if factor.needs & self.needs else self._slope(moving)
            return slope and graph.make(MUL, slope, factor)
        return self.steps.get(node)


def without(graph: Conditions, total: Node, term: Node) -> Node | None:
    """`total - term`, if the variable `term` is added just once in it."""
    if total is term:
        return graph.zero
    if total.op not in (ADD, SUB) or not total.needs & term.needs:
        return None
    graph.spend()
    if not total.b.needs & term.needs:
        rest = without(graph, total.a, term)
        return rest and graph.make(total.op, rest, total.b)
    if total.op == SUB or total.a.needs & term.needs:
        return None
    rest = without(graph, total.b, term)
    return rest and graph.add(total.a, rest)
