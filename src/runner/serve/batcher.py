"""Gathers the rows of concurrent requests, and runs them together on one thread."""

import asyncio
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

MOST_GATHERED_ROWS = 64


@dataclass
class _Task:
    rows: Sequence[Any]
    future: "asyncio.Future[Sequence[Any]]"
    outcome: Sequence[Any] | Exception = ()


class Batcher:
    """No request waits for others to come: a batch is whatever arrived during the last one."""

    def __init__(self, run: Callable[[Sequence[Any]], Sequence[Any]]) -> None:
        """`run` returns a result for each of its rows."""
        self._run = run
        self._waiting: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread.start()

    def stop(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    async def results(self, rows: Sequence[Any]) -> Sequence[Any]:
        """Raises what `run` raises for these rows alone."""
        task = _Task(rows, self._loop.create_future())
        self._waiting.put(task)
        return await task.future

    def _work(self) -> None:
        while tasks := self._gather():
            self._complete(tasks)
            self._loop.call_soon_threadsafe(_hand_back, tasks)

    def _gather(self) -> list[_Task]:
        """Returns no task once the batcher is stopped."""
        tasks, rows = [], 0
        while task := self._waiting.get():
            tasks.append(task)
            rows += len(task.rows)
            if rows >= MOST_GATHERED_ROWS or self._waiting.empty():
                return tasks
        return []

    def _complete(self, tasks: Sequence[_Task]) -> None:
        try:
            results = self._run([row for task in tasks for row in task.rows])
        except Exception as error:
            if len(tasks) == 1:
                tasks[0].outcome = error
                return
            # One client's bad row must not fail the others, nor be shown to them.
            for task in tasks:
                self._complete([task])
            return
        start = 0
        for task in tasks:
            task.outcome = results[start : start + len(task.rows)]
            start += len(task.rows)


def _hand_back(tasks: Sequence[_Task]) -> None:
    for task in tasks:
        if task.future.cancelled():
            continue
        if isinstance(task.outcome, Exception):
            task.future.set_exception(task.outcome)
        else:
            task.future.set_result(task.outcome)
