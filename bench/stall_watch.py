"""A pipe that watches the host's event loop. One call starts it; the next stops it and reports.

A thread samples the loop's stack. Time counts against the Copilot pipe while the loop has not
turned and the stack is in that pipe or its SDK. The garbage collector's time is kept apart.
"""

import asyncio
import gc
import json
import sys
import threading
import time


def is_ours(frame):
    while frame:
        name = frame.f_globals.get("__name__", "")
        if name.startswith(("function_github_copilot", "copilot.")):
            return True
        frame = frame.f_back
    return False


class Pipe:
    watching = False

    async def pipe(self, body):
        self.watching = not self.watching
        if self.watching:
            self.longest = {"pipe": 0, "any": 0, "collector": 0}
            self.ours = self.collecting = 0
            gc.callbacks.append(self.on_collection)
            threading.Thread(target=self.sample, args=[threading.get_ident()]).start()
            self.task = asyncio.create_task(self.beat())
        else:
            gc.callbacks.remove(self.on_collection)
        return json.dumps(self.longest)

    def note(self, kind, seconds):
        self.longest[kind] = max(self.longest[kind], round(seconds * 1000))

    def on_collection(self, phase, _):
        if phase == "start":
            self.collection_started = time.perf_counter()
        else:
            self.collecting += (seconds := time.perf_counter() - self.collection_started)
            self.note("collector", seconds)

    async def beat(self):
        while self.watching:
            self.ours, started = 0, time.perf_counter()
            await asyncio.sleep(0.001)
            self.note("any", time.perf_counter() - started)

    def sample(self, loop_thread):
        while self.watching:
            started, collected = time.perf_counter(), self.collecting
            time.sleep(0.002)
            if is_ours(sys._current_frames()[loop_thread]):
                self.ours += time.perf_counter() - started - (self.collecting - collected)
                self.note("pipe", self.ours)
