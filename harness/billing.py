"""Scripted replies that report a chosen usage."""

from harness.wires import Reply


def billed(text="ok", *, tokens=(1_000, 100), cached=0, cost=None, credits=None, **options):
    """A reply on the completions wire. With `tokens=None` it reports no usage."""

    def with_usage(events):
        *content, last, end = events
        if tokens is None:
            return [*content, end]
        usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        last = last | {"usage": usage | ({} if cost is None else {"cost": cost})}
        if credits is not None:
            last["copilot_usage"] = {"total_nano_aiu": credits * 10**9}
        return [*content, last, end]

    return Reply(text, events=with_usage, **options)
