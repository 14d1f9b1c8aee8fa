"""From what a user passes as `model` to the backend that answers for it."""

from collections.abc import Callable
from typing import Any

from rowpack.errors import ArgumentTypeError
from rowpack.exchange import Backend
from rowpack.providers.model import Model
from rowpack.providers.registry import EXAMPLE_MODEL

ModelLike = str | Model | Callable[..., Any] | Backend


def resolve(model: ModelLike) -> Backend:
    """Reads no key and touches no network, so that a preview needs neither."""
    if isinstance(model, Backend):
        return model
    if isinstance(model, str) or callable(model):
        model = Model(model)
    if isinstance(model, Model):
        if callable(model.name):
            from rowpack.providers.function import FunctionBackend

            return FunctionBackend(model)
        if model.base_url is None and model.name.partition("/")[0] == "local":
            from rowpack.providers.local.backend import LocalBackend

            return LocalBackend(model)
        from rowpack.providers.chat import ChatBackend

        return ChatBackend(model)
    raise ArgumentTypeError(
        f"model must be a name such as {EXAMPLE_MODEL!r}, a rowpack.Model, or a function of "
        f"the messages, not {type(model).__name__}"
    )
