"""`Function`: a driver's reference to the code that a task runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from blockx_runtime import _native
from blockx_runtime.errors import InvalidError


class Function:
    """The code that a task runs. Pass exactly one argument.

    Args:
        func: A callable. It is captured immediately, with the current values of everything that it uses.
        source_code: Source text whose entry point is named `_`.
        function_id: The id of a saved function.

    Raises:
        InvalidError: There is not exactly one argument, or `func` uses an object that cannot be captured.
    """

    def __init__(
        self, func: Callable[..., Any] | None = None, *, source_code: str | None = None, function_id: str | None = None
    ) -> None:
        if sum(argument is not None for argument in (func, source_code, function_id)) != 1:
            raise InvalidError("Function takes exactly one of a callable, source_code= and function_id=")
        self.function_id = function_id
        self.code: dict[str, Any] | None = None
        if source_code is not None:
            self.code = {"sourceCode": source_code}
        elif func is not None:
            if not callable(func):
                raise InvalidError(f"{type(func).__name__} is not callable; for text, use source_code= or function_id=")
            from blockx._capture import capture_function

            self.code = capture_function(func, get_allowed_packages())

    def __repr__(self) -> str:
        return f"Function(function_id={self.function_id!r})" if self.function_id else "Function(...)"

    def to_json(self, id_key: str) -> dict[str, Any]:
        """Returns the function's code under "code", or a saved function's id under `id_key`."""
        return {id_key: self.function_id} if self.code is None else {"code": self.code}


def get_allowed_packages() -> list[str]:
    """Returns the packages that functions may import: the local setting if embedded, or else the fleet's."""
    local_packages = _native.get_allowed_packages()
    if local_packages is not None:
        return local_packages
    from blockdb._client import fleet

    return fleet.get_allowed_packages()


FunctionLike: TypeAlias = Function | Callable[..., Any] | str


def as_function(func: FunctionLike) -> Function:
    """Converts `func` to a `Function`. A string is the id of a saved function."""
    if isinstance(func, Function):
        return func
    return Function(function_id=func) if isinstance(func, str) else Function(func)
