"""Executes graphs and netlists that have feedback edges.

A tensor holds all time steps of a sample, so every operation except a delay is an ordinary one. A
loop is a strongly connected component: a cycle that a delay closes. Only its members run one step
at a time, on a whole batch of sequences; the operations around it run once.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

# The values that outlive a batch, by node or operation name. Empty at the start of a stream.
StreamState = dict[str, NDArray]
Tensors = dict[str, NDArray]


@dataclass(frozen=True)
class DelaySpec:
    """A delay of one of the `steps` of a sample, each of `state_size` elements."""

    steps: int
    state_size: int
    is_persistent: bool


@dataclass(frozen=True)
class Task:
    """A node or an operation. `bind(steps)` returns its function for 1 / `steps` of a sample.

    The `inputs` of a `delay` are its initial state, if it has one, and then its feedback.
    """

    name: str
    inputs: Sequence[str]
    bind: Callable[[int], Callable[..., NDArray]]
    delay: DelaySpec | None = None


def find_reachable(edges: Mapping[str, Iterable[str]], roots: Iterable[str]) -> set[str]:
    """Return `roots` and every name that `edges` lead to from them."""
    reached, pending = set[str](), list(roots)
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += edges.get(name, ())
    return reached


def reverse_edges(edges: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    reversed_edges: dict[str, list[str]] = {}
    for name, targets in edges.items():
        for target in targets:
            reversed_edges.setdefault(target, []).append(name)
    return reversed_edges


def order_components(dependencies: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Return the strongly connected components in execution order.

    The keys are in topological order apart from feedback edges, and keep it where possible.
    A component with several members is a loop.
    """
    indices = {name: index for index, name in enumerate(dependencies)}
    consumers, leaders = reverse_edges(dependencies), dict(indices)
    for name, sources in dependencies.items():
        has_feedback = any(indices.get(source, -1) > indices[name] for source in sources)
        if has_feedback and leaders[name] == indices[name]:
            members = find_reachable(dependencies, [name]) & find_reachable(consumers, [name])
            leaders |= dict.fromkeys(members, indices[name])
    components: dict[int, list[str]] = {}
    sorter = TopologicalSorter[int]()
    for name, leader in leaders.items():
        components.setdefault(leader, []).append(name)
        sorter.add(leader, *{leaders[x] for x in dependencies[name] if x in leaders} - {leader})
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for leader in sorter.get_ready():
            heappush(ready, leader)
        sorter.done(leader := heappop(ready))
        ordered.append(components[leader])
    return ordered


def group_tasks(tasks: Sequence[Task]) -> list[list[Task]]:
    """As `order_components`, for `tasks`."""
    by_name = {task.name: task for task in tasks}
    components = order_components({task.name: task.inputs for task in tasks})
    return [[by_name[name] for name in component] for component in components]


def delay_steps(
    name: str, spec: DelaySpec, inputs: Sequence[NDArray], state: StreamState | None
) -> NDArray:
    """Return the result of the delay `name`, given all steps of its feedback."""
    *initial, feedback = inputs
    state = {} if state is None else state
    first = _get_first_state(name, spec, initial, len(feedback), state)
    sequences = feedback.reshape(len(first), -1)
    if spec.is_persistent:
        state[name] = sequences[:, -spec.state_size :].copy()
    return np.hstack([first, sequences[:, : -spec.state_size]]).reshape(feedback.shape)


def prepend_history(name: str, x: NDArray, length: int, state: StreamState | None) -> NDArray:
    """Return each sample of `x` after the `length` elements that precede it in the stream."""
    state = {} if state is None else state
    stream = np.concatenate([state.get(name, np.zeros(length, x.dtype)), x.ravel()])
    state[name] = stream[-length:].copy()
    windows = np.lib.stride_tricks.sliding_window_view(stream, length + x.shape[1])
    return windows[:: x.shape[1]].copy()


class Loop:
    """The `tasks` of one strongly connected component.

    Its delays with the fewest steps set the iteration count; of those, only the persistent ones if
    there are any. All others close inner loops, which restart in each iteration.
    """

    def __init__(self, tasks: Sequence[Task], state: StreamState) -> None:
        specs = {task.name: task.delay for task in tasks if task.delay}
        depths = {name: (spec.steps, not spec.is_persistent) for name, spec in specs.items()}
        outermost = min(depths.values())
        self.steps = outermost[0]
        self.specs = {name: spec for name, spec in specs.items() if depths[name] == outermost}
        self.delays = [task for task in tasks if task.name in self.specs]
        self.names, self.state = [task.name for task in tasks], state
        body = [task for task in tasks if task.name not in self.specs]
        self.operands = {name for task in body for name in task.inputs} - {*self.names}
        self.body = [
            Loop(group, state) if group[1:] else (group[0], group[0].bind(self.steps))
            for group in group_tasks(body)
        ]

    def run(self, tensors: Tensors, requested_names: Collection[str] | None = None) -> Tensors:
        """Return the members among `requested_names`, or all, for the operands in `tensors`."""
        sample_count = len(next(iter(tensors.values())))
        current = {
            task.name: _get_first_state(
                task.name,
                self.specs[task.name],
                [tensors[name] for name in task.inputs[:-1]],
                sample_count,
                self.state,
            )
            for task in self.delays
        }
        # A persistent state makes the batch a single sequence.
        sequence_count = len(next(iter(current.values())))
        step_count = sample_count * self.steps // sequence_count
        operands = {  # by step, so that each is contiguous
            name: tensors[name].reshape(sequence_count, step_count, -1).swapaxes(0, 1).copy()
            for name in self.operands
        }
        results: dict[str, list[NDArray]] = {
            name: [] for name in self.names if requested_names is None or name in requested_names
        }
        for step in range(step_count):
            values = current | {name: x[step] for name, x in operands.items()}
            for item in self.body:
                if isinstance(item, Loop):
                    values |= item.run(values)
                else:
                    task, function = item
                    values[task.name] = function(*[values[name] for name in task.inputs])
            current = {task.name: values[task.inputs[-1]] for task in self.delays}
            for name, steps in results.items():
                steps.append(values[name])
        self.state |= {name: current[name] for name, s in self.specs.items() if s.is_persistent}
        return {
            name: np.concatenate(steps, axis=1).reshape(sample_count, -1)
            for name, steps in results.items()
        }


def run_tasks(tasks: Sequence[Task], tensors: Tensors, state: StreamState) -> None:
    """Add the result of each of `tasks` to `tensors`."""
    has_loops = any(task.delay for task in tasks)
    for task, *others in group_tasks(tasks) if has_loops else ([task] for task in tasks):
        if others:
            tensors |= Loop([task, *others], state).run(tensors)
        else:
            tensors[task.name] = task.bind(1)(*(tensors[name] for name in task.inputs))


def _get_first_state(
    name: str, spec: DelaySpec, initial: Sequence[NDArray], sample_count: int, state: StreamState
) -> NDArray:
    """Return a delay's output at the first step, with one row for each independent sequence."""
    first = initial[0] if initial else np.zeros((sample_count, spec.state_size), np.float32)
    return state.get(name, first[:1]) if spec.is_persistent else first
