"""The state of one capture pass: the parts emitted so far, their namespaces, and the queue of remaining steps."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from blockx._capture.errors import CaptureError, PendingDependencyError, UnserializableError
from blockx._capture.snippet import Snippet

MISSING: Any = object()
"""The sentinel for an attribute or variable that does not exist."""

AnnotationKey = tuple[int, str]
"""The id of a module's globals, and a name that an annotation in that module uses."""


class CaptureHints:
    """The findings of earlier passes over the same callable."""

    def __init__(self) -> None:
        self.shared_objects: dict[int, object] = {}
        """Mutable objects with several references, by id. Each must remain a single object."""
        self.unserializable_annotations: set[AnnotationKey] = set()
        self.patches: dict[tuple[int, str], object] = {}
        """The attribute values that rerunning a class statement does not reproduce, by class id and attribute path.

        A value of `MISSING` deletes the attribute.
        """
        self.base_filled_types: set[type] = set()
        """Container types to fill through their standard base class, because their own methods alter the items."""

    def __len__(self) -> int:
        groups = (self.shared_objects, self.unserializable_annotations, self.patches, self.base_filled_types)
        return sum(len(group) for group in groups)


class Namespace:
    """A module of the captured code. `variables` are the globals of the corresponding module in the driver."""

    def __init__(self, name: str, variables: dict[str, Any]) -> None:
        self.name = name
        self.variables = variables
        self.bound_names: set[str] = set()
        self.final_names: set[str] = set()
        """The bound names that have their captured value, not a placeholder."""
        self.import_aliases: dict[str, str] = {}
        """The generated variable of each emitted import statement."""


class Step(NamedTuple):
    subject: str
    """The object that a `CaptureError` from this step names."""
    action: Callable[[], None]
    annotation: AnnotationKey | None
    """Set if only this annotation requires the step."""


class Binding(NamedTuple):
    """The variable of the captured code that holds the copy of `value`."""

    namespace: Namespace
    name: str
    value: object


class CodeBuilder:
    """Accumulates the parts of the captured code.

    `serializer` is `values.serialize_value`. It is injected because it is mutually recursive with the modules that
    serialize functions, classes and objects.
    """

    def __init__(
        self,
        allowed_packages: Sequence[str],
        hints: CaptureHints,
        serializer: Callable[[CodeBuilder, Namespace, Any], str],
        keep_module_names: bool,
    ) -> None:
        self.allowed_packages = allowed_packages
        self.hints = hints
        self.renamed_module: str | None = None
        """The real name of the entry point's module, if it was renamed to "main"."""
        self.parts: list[dict[str, Any]] = []
        self.entry_namespace = Namespace("_blockx_entry", {})
        self.imported_modules: set[str] = set()
        self.visited: set[object] = set()
        """The project modules' namespaces, and the (namespace, attribute path) pairs, that are already queued."""
        self.closure_cells: dict[int, bool] = {}
        """Whether a function assigns each closure cell seen so far, by cell id."""
        self.bindings: dict[int, Binding] = {}
        """The objects that have a variable, by id."""
        self.classes: list[tuple[type, set[str]]] = []
        """Each serialized class, with the names of its attributes that are serialized by value."""
        self.filled_containers: list[object] = []
        """The instances of user-defined container types that the code fills item by item."""
        self.final_actions: list[Callable[[], None]] = []
        """The actions to run once the step queue is drained."""
        self._serializer = serializer
        self._keep_module_names = keep_module_names
        self._namespaces: dict[int, Namespace] = {}
        self._seen_objects: dict[int, object] = {}
        self._in_progress_ids: set[int] = set()
        self._steps: deque[Step] = deque()
        self._current_annotation: AnnotationKey | None = None
        self._variable_count = 0

    def serialize_entry_point(self, function: object) -> None:
        """Emits `function` and everything that it uses, then assigns it to `_`."""
        expressions: list[str] = []
        name = getattr(function, "__name__", type(function).__name__)
        self.queue_step(f"`{name}`", lambda: expressions.append(self.serialize(self.entry_namespace, function)))
        self.run_queued_steps()
        while self.final_actions:
            action = self.final_actions.pop(0)
            action()
            self.run_queued_steps()
        if self._steps:
            raise CaptureError(f"cannot capture {self._steps[0].subject}: it contains itself")
        self.emit_statement(self.entry_namespace, f"_ = {expressions[0]}")

    def serialize(self, namespace: Namespace, value: object) -> str:
        """Returns an expression for `value` in `namespace`, after emitting the statements that the expression needs."""
        return self._serializer(self, namespace, value)

    def queue_step(self, subject: str, action: Callable[[], None], annotation: AnnotationKey | None = None) -> None:
        self._steps.append(Step(subject, action, annotation or self._current_annotation))

    def run_step(self, subject: str, action: Callable[[], None], annotation: AnnotationKey | None = None) -> None:
        """Runs `action` immediately. Raises a `CaptureError` that names `subject` if a value is unserializable."""
        outer_annotation = self._current_annotation
        self._current_annotation = annotation or outer_annotation
        try:
            action()
        except (UnserializableError, RecursionError) as error:
            if self._current_annotation is not None:
                self.hints.unserializable_annotations.add(self._current_annotation)
            reason = error if isinstance(error, UnserializableError) else "it is nested too deeply"
            raise CaptureError(f"cannot capture {subject}: {reason}") from None
        finally:
            self._current_annotation = outer_annotation

    def run_queued_steps(self) -> None:
        """Runs the queued steps. A step that depends on an object still being serialized stays in the queue."""
        outer_annotation = self._current_annotation
        self._current_annotation = None
        blocked_count = 0
        while blocked_count < len(self._steps):
            step = self._steps.popleft()
            try:
                self.run_step(*step)
                blocked_count = 0
            except PendingDependencyError:
                self._steps.append(step)
                blocked_count += 1
        self._current_annotation = outer_annotation

    @contextmanager
    def mark_in_progress(self, value: object) -> Iterator[None]:
        """Marks `value` as being serialized. Raises `PendingDependencyError` if it already is."""
        if id(value) in self._in_progress_ids:
            raise PendingDependencyError
        self._in_progress_ids.add(id(value))
        try:
            yield
        finally:
            self._in_progress_ids.discard(id(value))

    def get_namespace(self, variables: dict[str, Any]) -> Namespace:
        """Returns the namespace for the module globals `variables`, creating it on first use."""
        if id(variables) not in self._namespaces:
            self._namespaces[id(variables)] = Namespace(self._choose_module_name(variables), variables)
        return self._namespaces[id(variables)]

    def _choose_module_name(self, variables: dict[str, Any]) -> str:
        used_names = {namespace.name for namespace in self._namespaces.values()}
        name: str = variables.get("__name__", "__main__")
        is_importable = name != "__main__" and getattr(sys.modules.get(name), "__dict__", None) is variables
        # An imported script is also named "main", so that its captured code is the same as when it is run directly.
        if is_importable and not used_names and not variables.get("__package__") and not self._keep_module_names:
            self.renamed_module = name
            is_importable = False
        if not is_importable:
            name = "main"
            while name in used_names or name in sys.modules:
                name += "_"
        elif name in used_names:
            raise UnserializableError(f"import the module {name!r} before creating the function")
        return name

    def emit_statement(self, namespace: Namespace, statement: str) -> None:
        """Appends generated code, to the last part if that part is generated code of the same module."""
        if self.parts and self.parts[-1]["module"] == namespace.name and self.parts[-1]["file"] is None:
            self.parts[-1]["source"] += "\n" + statement
        else:
            self.parts.append({"module": namespace.name, "source": statement, "file": None, "line": 1})

    def emit_snippet(self, namespace: Namespace, snippet: Snippet) -> None:
        """Appends the user's source as a separate part, with its file and line."""
        part = {"module": namespace.name, "source": snippet.text, "file": snippet.file, "line": snippet.line}
        self.parts.append(part)

    def emit_import(self, namespace: Namespace, module_name: str, member_name: str | None = None) -> str:
        """Returns a variable of `namespace` for a module or for one of its members, importing it on first use."""
        if module_name == "builtins" and member_name is not None and member_name not in namespace.variables:
            return member_name
        statement = f"import {module_name}" if member_name is None else f"from {module_name} import {member_name}"
        if statement not in namespace.import_aliases:
            self.imported_modules.add(module_name)
            alias = self.generate_name()
            namespace.import_aliases[statement] = alias
            self.emit_statement(namespace, f"{statement} as {alias}")
        return namespace.import_aliases[statement]

    def emit_assignment(self, namespace: Namespace, value: object, expression: str) -> str:
        """Assigns `expression` to a new variable, binds `value` to that variable, and returns its name."""
        name = self.generate_name()
        self.emit_statement(namespace, f"{name} = {expression}")
        self.add_binding(namespace, value, name)
        return name

    def generate_name(self) -> str:
        self._variable_count += 1
        return f"_blockx_{self._variable_count}"

    def add_binding(self, namespace: Namespace, value: object, name: str) -> None:
        self.bindings[id(value)] = Binding(namespace, name, value)

    def find_variable(self, namespace: Namespace, value: object) -> str | None:
        """Returns a variable of `namespace` for `value`, or None if `value` has no binding yet."""
        binding = self.bindings.get(id(value))
        if binding is None:
            return None
        if binding.namespace is namespace:
            return binding.name
        return self.emit_import(namespace, binding.namespace.name, binding.name)

    def preserve_identity(self, namespace: Namespace, value: object, expression: str) -> str:
        """Returns `expression`, or a variable that holds its result if `value` has several references."""
        if id(value) in self.hints.shared_objects:
            return self.emit_assignment(namespace, value, expression)
        if id(value) in self._seen_objects:
            self.hints.shared_objects[id(value)] = value
        self._seen_objects[id(value)] = value
        return expression
