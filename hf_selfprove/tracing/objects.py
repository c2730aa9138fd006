"""Objects of a solver's own classes: making them, their attributes, and the operators that their methods define."""

import ast
import inspect
import operator
from collections.abc import Iterator
from dataclasses import MISSING, Field
from functools import cached_property
from types import MethodType
from typing import Any

from hf_selfprove.tracing.calls import Keywords
from hf_selfprove.tracing.classes import declared_fields, is_tuple_like, own_methods
from hf_selfprove.tracing.natives import Native
from hf_selfprove.tracing.operators import Operators
from hf_selfprove.tracing.subset import is_plain_class
from hf_selfprove.tracing.values import GLOBAL, Instance, Named, Scalar, Targets, Unsupported, Value, to_traced

_OPERATORS = {ast.Add: "__add__", ast.Sub: "__sub__", ast.Mult: "__mul__"}
_REFLECTED = {operator.lt: "__gt__", operator.gt: "__lt__", operator.le: "__ge__", operator.ge: "__le__"}


class Objects(Operators):
    def apply(
        self, step: str, callee: Any, arguments: list[Any], keywords: Keywords | None = None, into: Targets = None
    ) -> Any:
        if is_plain_class(callee):
            return self._construct(step, callee, arguments, keywords or {}, into)
        if callee is len and (method := _method(arguments[0], "__len__")):
            return self.call(step, method, [], into=into)
        return super().apply(step, callee, arguments, keywords, into)

    def _construct(self, step: str, kind: type, arguments: list[Any], keywords: Keywords, into: Targets) -> Value:
        fields = declared_fields(kind)
        if is_tuple_like(kind):
            return Named(kind, self._field_values(step, fields, arguments, keywords).values())
        made = self.new_object(step, kind, into)
        if method := _method(made, "__init__"):
            self.call(step, method, arguments, keywords)
            return made
        for name, value in self._field_values(step, fields, arguments, keywords).items():
            self.set_attribute(f"{step}.{name}", made, name, value)
        if method := _method(made, "__post_init__"):
            self.call(step, method, [])
        return made

    def _field_values(self, step: str, fields: dict[str, Field[Any]], arguments: list[Any], keywords: Keywords) -> Any:
        positional = (name for name, field in fields.items() if field.init and field.kw_only is not True)
        given, values = dict(zip(positional, arguments, strict=False)) | keywords, {}
        for name, field in fields.items():
            if name in given:
                values[name] = given[name]
            elif field.default is not MISSING:
                values[name] = to_traced(field.default, GLOBAL + name)
            elif field.default_factory is not MISSING:
                values[name] = self.apply(f"{step}.{name}d", field.default_factory, [])
        return values

    def set_attribute(self, step: str, owner: Any, name: str, value: Value) -> None:
        target: Instance = owner.value
        target.attributes[name] = self.copy(step, value, f"{target.name}.{name}", target.address)

    def attribute(self, step: str, owner: Any, name: str, into: Targets = None) -> Any:
        """A field, a property or a method of an object, or None if it is a constant of its class."""
        kind: Any = class_of(owner)
        if isinstance(owner, Named) and name in owner.fields:
            return owner.fields[name]
        if isinstance(owner, Named) and name == "_replace":
            return Native(lambda *_, **changes: Named(kind, (owner.fields | changes).values()))
        if isinstance(owner, Scalar) and name in owner.value.attributes:
            return self.copy(step, owner.value.attributes[name], into, owner.value.address)
        member = inspect.getattr_static(kind, name)
        if isinstance(member, cached_property):
            raise Unsupported("a cached_property", "Make it a property, or set the attribute in __init__")
        if isinstance(member, property):
            return self.call(step, member.fget, [owner], into=into)
        return getattr(kind, name) if isinstance(member, staticmethod | classmethod) else _method(owner, name)

    def binary(self, step: str, sign: ast.operator, a: Any, b: Any, into: Targets) -> Any:
        if method := _method(a, _OPERATORS.get(type(sign), "")):
            return self.call(step, method, [b], into=into)
        return super().binary(step, sign, a, b, into)

    def compare(self, step: str, test: Any, a: Any, b: Any, into: Targets = None) -> Any:
        if not class_of(a) or class_of(a) is not class_of(b) or test in (operator.is_, operator.is_not):
            return super().compare(step, test, a, b, into)
        if method := _method(a, f"__{test.__name__}__"):
            return self.call(step, method, [b], into=into)
        if method := _method(b, _REFLECTED.get(test, "")):
            return self.call(step, method, [a], into=into)
        opposite = {operator.ne: _method(a, "__eq__"), operator.ge: _method(a, "__lt__")}
        if test is operator.le and _method(a, "__lt__"):  # as `total_ordering` defines it
            return self.compare(step, operator.ge, b, a, into)
        if method := opposite.get(test):
            return self.write(f"{step}n", "copy", into, not self.is_true(step, self.call(step, method, [b])))
        if isinstance(a, Scalar) and getattr(getattr(class_of(a), "__dataclass_params__", None), "eq", False):
            a, b = self._compared_fields(f"{step}a", a), self._compared_fields(f"{step}b", b)
        return super().compare(step, test, a, b, into)

    def _compared_fields(self, step: str, owner: Value) -> tuple[Value, ...]:
        names = (name for name, field in declared_fields(class_of(owner)).items() if field.compare)
        return tuple(self.attribute(f"{step}.{name}", owner, name) for name in names)

    def contains(self, step: str, items: Any, wanted: Any) -> Any:
        if method := _method(items, "__contains__"):
            return self.call(step, method, [wanted])
        return super().contains(step, items, wanted)

    def get_item(self, step: str, owner: Any, key: Any, into: Targets = None) -> Any:
        if method := _method(owner, "__getitem__"):
            return self.call(step, method, [key], into=into)
        return super().get_item(step, owner, key, into)

    def set_item(self, step: str, owner: Any, key: Any, value: Value) -> None:
        if method := _method(owner, "__setitem__"):
            self.call(step, method, [key, value])
        else:
            super().set_item(step, owner, key, value)

    def is_true(self, step: str, value: Value) -> bool:
        method = _method(value, "__bool__") or _method(value, "__len__")
        return super().is_true(step, self.call(f"{step}b", method, []) if method else value)

    def iterate(self, step: str, source: Value, into: Targets = None) -> Iterator[Value]:
        method = _method(source, "__iter__")
        return super().iterate(step, self.call(f"{step}b", method, []) if method else source, into)


def class_of(value: Any) -> Any:
    """The class of an object of the solver's, and None for any other value."""
    if isinstance(value, Scalar):
        return value.value.kind if isinstance(value.value, Instance) else None
    return value.kind if isinstance(value, Named) else None


def _method(owner: Any, name: str) -> MethodType | None:
    function = (kind := class_of(owner)) and own_methods(kind).get(name)
    return MethodType(function, owner) if function else None
