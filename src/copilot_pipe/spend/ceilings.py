"""Which models are too dear or unwanted."""

from __future__ import annotations

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.routes import Model


def objection(settings: Settings, model: Model) -> PipeError | None:
    """Why a model is neither listed nor run, if there is a reason."""
    if (model.multiplier or 0) > settings.max_multiplier:
        ceiling = settings.max_multiplier
        return PipeError(Say.too_costly, model=model.id, cost=model.multiplier, ceiling=ceiling)
    for keyword in settings.excluded_keywords:
        if keyword in model.id.lower() or keyword in model.name.lower():
            return PipeError(Say.excluded, model=model.id, keyword=keyword)
    return None
