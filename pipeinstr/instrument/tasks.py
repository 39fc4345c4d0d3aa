"""Asks asyncio which task runs, without importing it."""

from __future__ import annotations

import sys
from typing import Any


def current_task() -> Any:
    """None outside an event loop."""
    tasks, events = sys.modules.get("asyncio.tasks"), sys.modules.get("asyncio.events")
    return tasks.current_task() if tasks and events and events._get_running_loop() else None
