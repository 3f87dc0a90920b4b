"""Keeping one user's traffic from taking the event loop on which everyone's chats run."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass

MOST_CONNECTIONS = 64
SHARE_OF_LOOP = 0.2
BURST_SECONDS = 0.5
# The next are estimates of the loop's time for each piece of work.
CONNECTION_SECONDS, REQUEST_SECONDS, CHUNK_SECONDS, BYTE_SECONDS = 5e-5, 5e-4, 5e-5, 1e-9
CHUNK_BYTES = 1 << 16


@dataclass
class Pace:
    """One user's, on one worker."""

    connections: int = 0
    _due: float = 0

    async def spend(self, seconds: float) -> None:
        """Wait until work of this length fits the user's share. Other tasks always get a turn."""
        now = time.monotonic()
        self._due = max(self._due, now - BURST_SECONDS) + seconds / SHARE_OF_LOOP
        await asyncio.sleep(max(self._due - now, 0))

    async def spend_on(self, chunk: bytes) -> None:
        await self.spend(CHUNK_SECONDS + BYTE_SECONDS * len(chunk))
