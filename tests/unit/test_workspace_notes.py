"""Which calls show that a copied chat once had files."""

import pytest

from copilot_pipe.core.messages import Call, Message
from copilot_pipe.features.files.feature import has_made_files


@pytest.mark.parametrize("failed", [False, True])
def test_a_clone_counts_as_made_files_unless_it_failed(failed):
    call = Call("1", "clone_repository", {"repository": "octo/sums"})
    messages = [Message("assistant", calls=(call,)), Message("tool", call_id="1", failed=failed)]
    assert has_made_files(messages) is not failed
