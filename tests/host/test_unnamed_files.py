"""Files without a name count against a user's storage."""

from harness.wires import call

FILL = """python -c "
import tempfile, time
held = [tempfile.TemporaryFile(buffering=0) for _ in range(40)]
for file in held:
    file.write(bytes(2 << 20))
time.sleep(30)"
"""


def test_a_command_that_fills_temporary_files_is_ended(admin, ann, valves, provider):
    admin.set_valves(**valves, WORKSPACE_MB=20)
    provider.say(call("bash", command=FILL), "Done.")
    assert not ann.chat().say("Fill them.").error
    assert "size limit of 20 MB (WORKSPACE_MB)" in provider.last.chat[-1][1]
