"""The program's start. The file is its input, the order its argument, and it answers in JSON."""

from __future__ import annotations

import json
import sys
from typing import Any

from .common import LIBRARIES, Needs, Unreadable
from .delivery import Inspection
from .reading import excerpt


def carry_out(order: dict[str, Any]) -> dict[str, Any]:
    if "view" in order:
        text, images = excerpt(content=sys.stdin.buffer.read(), **order["view"])
        return {"text": text, "images": images}
    inspection = Inspection(order["originals"])
    is_changed = inspection.write(sys.stdin.buffer, order["members"], order["target"])
    return vars(inspection) | {"is_changed": is_changed}


def main() -> None:
    order = json.loads(sys.argv[1])
    sys.path[:0] = order["paths"]
    LIBRARIES.update(order["libraries"])
    try:
        print(json.dumps(carry_out(order)))
    except Needs as need:
        print(json.dumps({"needs": str(need)}))
    except Unreadable as reason:
        sys.exit(str(reason))
