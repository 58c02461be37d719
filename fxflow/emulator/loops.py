"""Emulates operations with feedback edges: each loop step by step, and all others at once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import groupby

from numpy.typing import NDArray

from fxflow.emulator.buffers import select_dtype
from fxflow.emulator.fusion import get_step_function, is_step_projection
from fxflow.ir.feedback import Loop, StreamState, Task, Tensors, group_tasks, reverse_edges
from fxflow.ir.netlist.operations import IntegerOp
from fxflow.ir.netlist.recurrent import Delay, History

Executor = Callable[[Sequence[IntegerOp], Tensors, Collection[str]], Tensors]


def execute_with_state(
    operations: Sequence[IntegerOp],
    raw_values: Tensors,
    requested_names: Collection[str],
    state: StreamState,
    execute_stateless: Executor,
) -> Tensors:
    """As `execute_operations`. `execute_stateless` runs the operations outside the loops."""
    by_name = {operation.name: operation for operation in operations}

    def is_stateless(group: Sequence[Task]) -> bool:
        return not any(isinstance(by_name[task.name], Delay | History) for task in group)

    groups = group_tasks([_make_task(operation, state) for operation in operations])
    groups = _move_projections_into_loops(groups, by_name, requested_names)
    segments: list[list[Task]] = []
    for is_mergeable, adjacent in groupby(groups, is_stateless):
        members = list(adjacent)
        segments += [[task for (task,) in members]] if is_mergeable else members
    live = dict(raw_values)
    for index, segment in enumerate(segments):
        later_inputs = {x for later in segments[index + 1 :] for task in later for x in task.inputs}
        names = {*requested_names, *later_inputs}
        if is_stateless(segment):
            execute_stateless([by_name[task.name] for task in segment], live, names)
        elif segment[1:]:
            operands = _narrow_operands([by_name[task.name] for task in segment], live)
            live |= Loop(segment, state).run(live | operands, names)
        else:
            (task,) = segment
            live[task.name] = task.bind(1)(*(live[name] for name in task.inputs))
    for name in by_name.keys() & set(requested_names):
        raw_values[name] = live[name].astype(by_name[name].output.dtype, copy=False)
    return raw_values


def _narrow_operands(operations: Sequence[IntegerOp], live: Tensors) -> Tensors:
    """Return the inputs in `live` as the compiled kernels' types, so that no step converts them."""
    return {
        x.name: live[x.name].astype(dtype, copy=False)
        for x in {x.name: x for operation in operations for x in operation.inputs}.values()
        if x.name in live and (dtype := select_dtype(x))
    }


def _move_projections_into_loops(
    groups: list[list[Task]], operations: Mapping[str, IntegerOp], requested_names: Collection[str]
) -> list[list[Task]]:
    """Compute a loop's input projections step by step, since all steps would overflow the cache.

    A persistent loop is left alone: it runs one sequence, so its steps are too short.
    """
    consumers = reverse_edges({task.name: task.inputs for group in groups for task in group})
    candidates = [task for task, *others in groups if not (others or task.name in requested_names)]
    result: list[list[Task]] = []
    moved: set[str] = set()
    for group in reversed(groups):
        specs = [task.delay for task in group if task.delay]
        if group[1:] and not any(spec.is_persistent for spec in specs):
            body, steps = (
                {task.name for task in group if not task.delay},
                min(s.steps for s in specs),
            )
            projections = [
                task
                for task in candidates
                if body.issuperset(consumers.get(task.name, [task.name]))
                and is_step_projection(operations[task.name], steps)
            ]
            moved.update(task.name for task in projections)
            result.append(projections + group)
        elif group[0].name not in moved:
            result.append(group)
    return result[::-1]


def _make_task(operation: IntegerOp, state: StreamState) -> Task:
    def bind_steps(steps: int) -> Callable[..., NDArray]:
        if isinstance(operation, Delay | History):
            return partial(operation.run, state=state)
        return get_step_function(operation, steps)

    spec = operation.spec if isinstance(operation, Delay) else None
    return Task(operation.name, [x.name for x in operation.inputs], bind_steps, spec)
