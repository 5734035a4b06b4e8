"""One task: a call config and, optionally, a result handler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from blockx import _jobs
from blockx._configs import BlockTableCallConfig, Plugin
from blockx._handlers import BlockTableWriteHandler
from blockx._outcomes import SubmitResult


class Task:
    """A task in its JSON form. `TaskBuilder.build` makes one from SDK objects."""

    def __init__(self, json: Mapping[str, Any]) -> None:
        self._json = {"id": _jobs.new_id(), **json}

    @property
    def task_id(self) -> str:
        return str(self._json["id"])

    def to_json(self) -> dict[str, Any]:
        return dict(self._json)

    def start(self) -> _jobs.Job:
        """Submits the task without waiting for it."""
        return start_tasks([self])[0]

    def submit(self, *, show_output: bool = True) -> SubmitResult:
        """Runs the task and waits for it. Submitting the same id again gives the first result."""
        return self.start().result(show_output=show_output)


def start_tasks(tasks: Iterable[Task]) -> list[_jobs.Job]:
    """Submits tasks in one transaction, without waiting for them."""
    parts = [_without_config(task._json) for task in tasks]
    configs = [config for _, config in parts]
    runtime = _jobs.ready_for([config and (config.get("code") or config.get("triggerSources")) for config in configs])
    return [_jobs.Job(id, runtime) for id in runtime.submit_tasks([rest for rest, _ in parts], configs)]


def _without_config(task: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The rest of a task, and its call config. A malformed task stays whole, for its parser to name the mistake."""
    plugin = task.get("functionCallConfig")
    if isinstance(plugin, dict) and isinstance(config := plugin.get("config"), dict):
        return task | {"functionCallConfig": plugin | {"config": None}}, config
    return task, None


class TaskBuilder:
    @staticmethod
    def build(
        call_config: Plugin,
        result_handler: Plugin | None = None,
        *,
        task_id: str | None = None,
        timeout: float | None = None,
        call_timeout: float | None = None,
    ) -> Task:
        """`timeout` is the seconds that the whole task may take, and `call_timeout` those of one call."""
        match call_config, result_handler:
            case BlockTableCallConfig(block=block), BlockTableWriteHandler(block=None, block_bundle=None) as template:
                result_handler = template.for_block(block)
        json = {
            "id": task_id,
            "functionCallConfig": call_config.to_json(),
            "resultHandler": result_handler.to_json() if result_handler else None,
            "taskTimeoutMs": _jobs.milliseconds(timeout),
            "callTimeoutMs": _jobs.milliseconds(call_timeout),
        }
        return Task({key: value for key, value in json.items() if value is not None})
