"""Takes on the limits in its first argument, and then becomes the command.

The second argument is the broker's source, or blank. Any step that fails ends the launcher
before the command runs.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would slow every command's start.
import os
import resource
import sys

NICENESS = 10
PR_SET_DUMPABLE, PR_SET_SECUREBITS, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 4, 28, 36, 38
PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, SECBIT_NO_SETUID_FIXUP = 47, 2, 4
SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE = 1, 8, 32
CAPABILITY_VERSION_3, CAP_DAC_OVERRIDE = 0x20080522, 1
LANDLOCK_RESTRICT_SELF, BPF_INSTRUCTION_BYTES, BROKERS_FILES = 446, 8, 4096


def call(name: str, *values: object) -> int:
    import ctypes

    padded = (*values, 0, 0, 0, 0)[:6]  # prctl wants its unused arguments to be zero.
    words = (ctypes.c_ulong(value) if isinstance(value, int) else value for value in padded)
    result: int = ctypes.CDLL(None, use_errno=True)[name](*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def load_filter(plan: dict[str, int], name: str, flags: int = 0) -> int:
    import ctypes

    rules = os.pread(plan[name], os.fstat(plan[name]).st_size, 0)
    code = ctypes.create_string_buffer(rules)
    program = (ctypes.c_ulong * 2)(len(rules) // BPF_INSTRUCTION_BYTES, ctypes.addressof(code))
    return call("syscall", plan["seccomp"], SET_MODE_FILTER, flags, program)


def drop_privileges(plan: dict[str, int]) -> None:
    import ctypes

    capabilities = plan["dac"] << CAP_DAC_OVERRIDE
    if uid := plan.get("uid"):
        os.fchmod(sys.stdout.fileno(), 0o666)  # The new user must be able to open /dev/stdout.
        if capabilities:
            call("prctl", PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)
        os.setgroups([])
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1)
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    call("capset", header, (ctypes.c_uint32 * 6)(*[capabilities] * 3))
    if capabilities:
        call("prctl", PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_OVERRIDE)


def fork_broker(plan: dict[str, int], source: str) -> None:
    """Return in the command's process. This one becomes the broker, as Yama wants a parent."""
    import _socket

    call("syscall", LANDLOCK_RESTRICT_SELF, plan["broker_ruleset"])
    call("prctl", PR_SET_CHILD_SUBREAPER, 1)
    call("prctl", PR_SET_DUMPABLE, 0)
    ours, theirs = _socket.socketpair()
    if child := os.fork():
        theirs.close()
        load_filter(plan, "broker_filter")
        files = min(BROKERS_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
        _signal.signal(_signal.SIGINT, _signal.SIG_IGN)
        exec(f"{source}\nrun_broker(*given)", {"given": (plan, ours, child)})
        sys.exit(1)
    call("syscall", LANDLOCK_RESTRICT_SELF, plan["ruleset"])
    try:
        listener = load_filter(plan, "filter", NEW_LISTENER | WAIT_KILLABLE)
    except OSError:  # The second flag came with Linux 5.19.
        listener = load_filter(plan, "filter", NEW_LISTENER)
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))
    theirs.sendmsg([b"."], [rights])


def confine(plan: dict[str, int], broker: str) -> None:
    drop_privileges(plan)
    if broker:
        fork_broker(plan, broker)
    else:
        call("syscall", LANDLOCK_RESTRICT_SELF, plan["ruleset"])
        load_filter(plan, "filter")
    os.closerange(3, 1 << 20)


def give_way() -> None:
    """Outside containers Linux often shares time by session, which has a niceness of its own."""
    os.nice(NICENESS)
    try:
        with open("/proc/self/autogroup", "w") as session:
            session.write(str(NICENESS))
    except OSError:  # This kernel has no such groups, or allows no more changes just now.
        pass


def launch(words: list[str], broker: str, command: list[str]) -> None:
    plan = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    give_way()
    for name in plan.keys() & {"DATA", "FSIZE", "NPROC", "CORE"}:
        kind = getattr(resource, f"RLIMIT_{name}")
        ceiling = resource.getrlimit(kind)[1]
        limit = plan[name] if ceiling == resource.RLIM_INFINITY else min(plan[name], ceiling)
        resource.setrlimit(kind, (limit, limit))
    if "ruleset" in plan:
        confine(plan, broker)
    elif "filter" in plan:  # Bubblewrap reads it to its end, so each command needs its own offset.
        os.dup2(os.open(f"/proc/self/fd/{plan['filter']}", os.O_RDONLY), plan["filter"])
    for name in filter(plan.__contains__, ("user_namespace", "net_namespace")):
        call("setns", plan[name], 0)
        os.close(plan[name])
    # Python ignores these signals, and the command would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    try:
        launch(sys.argv[1].split(), sys.argv[2], sys.argv[3:])
    except OSError as error:
        sys.exit(f"The command could not be started: {error}")
