"""Sessions that are opened ahead of their message, so that no reply waits for one."""

from __future__ import annotations

import time

from copilot_pipe.sdk.agent_session import AgentSession
from copilot_pipe.sdk.process import Runtime
from copilot_pipe.sdk.session_config import SessionConfig

MOST_READY_SESSIONS = 24  # Each takes about 3 MB of the runtime's memory.
READY_SECONDS = 600


class SessionPool:
    """A session serves one reply. It is handed out only for exactly the config that it has."""

    def __init__(self) -> None:
        self._ready: dict[AgentSession, float] = {}  # The value is when it expires.
        self._holders: dict[str, AgentSession] = {}  # Each id leads to its latest session.

    def take(self, runtime: Runtime, config: SessionConfig, session_id: str = "") -> AgentSession:
        """Return a session with the given id, or with a new id if another reply is using it."""
        fits_any_chat = not (session_id or config.history)
        alike = (one for one in self._ready if one.runtime is runtime and one.config == config)
        fitting = (one for one in alike if fits_any_chat or one.id == session_id)
        ready = next((one for one in fitting if not one.has_failed_to_open), None)
        session = ready or self._new(runtime, config, session_id)
        self._ready.pop(session, None)
        if fits_any_chat:  # The next chat gets a spare.
            self.prepare(runtime, config)
        return session

    def prepare(self, runtime: Runtime, config: SessionConfig, session_id: str = "") -> None:
        if runtime.is_usable:
            self._ready[self._new(runtime, config, session_id)] = time.monotonic() + READY_SECONDS
        if len(self._ready) > MOST_READY_SESSIONS:
            self._discard(next(iter(self._ready)))

    def tick(self) -> None:
        for session, expires in list(self._ready.items()):
            if time.monotonic() > expires or not session.runtime.is_usable:
                self._discard(session)
        for session in list(self._holders.values()):
            if session.closing and session.closing.done():
                del self._holders[session.id]

    def clear(self) -> None:
        for session in list(self._ready):
            self._discard(session)

    def _new(self, runtime: Runtime, config: SessionConfig, session_id: str) -> AgentSession:
        older = self._holders.get(session_id)
        if older in self._ready:
            self._discard(older)
        elif older and not older.closing:
            older, session_id = None, ""
        session = AgentSession(runtime, config, older, session_id)
        self._holders[session.id] = session
        return session

    def _discard(self, session: AgentSession) -> None:
        del self._ready[session]
        session.close()
