"""The names that the ledger keeps for chargeback."""

from copilot_pipe.core.database import Database
from copilot_pipe.core.usage import Totals
from copilot_pipe.spend.ledger_tables import LedgerRow, LedgerTables
from copilot_pipe.upkeep.migrations import name_ledger_users


def test_only_spenders_are_named_also_those_of_an_earlier_release(tmp_path):
    tables = LedgerTables(Database(tmp_path / "ledger.db"), "pipe")
    request = {"payer": "admin", "source": "", "model": "", "kind": "agent", "outcome": "done"}
    for user_id, name in (("ann", "Ann"), ("ann", "Ann O'Neil"), ("bob", "")):
        tables.insert(LedgerRow(user_id=user_id, user_name=name, counts=Totals(), **request))
    name_ledger_users(tables, {"bob": "Bob", "cat": "Cat"})
    name_ledger_users(tables, {"cat": "Cat"})
    assert tables.names() == {"ann": "Ann O'Neil", "bob": "Bob"}
