"""Makes a kernel fail to compile if a parameter struct disagrees with its `ctypes.Structure`."""

import ctypes
from collections.abc import Iterator
from functools import cache
from typing import Any

ASSERTIONS_MACRO = "PARAMS_ASSERTIONS"  # nvrtc.py expands it after the source


@cache
def generate_assertions(*structures: type[ctypes.Structure]) -> str:
    """Returns C++ that checks each structure's size, and its fields' offsets and sizes, nested ones included.

    A structure has the name of its C++ struct. A field whose name starts with "_" is padding or opaque.
    """
    return " ".join(line for structure in structures for line in _generate_struct_assertions(structure))


def _generate_struct_assertions(structure: type[ctypes.Structure]) -> Iterator[str]:
    name, size = structure.__name__, ctypes.sizeof(structure)
    yield f'static_assert(sizeof({name}) == {size}, "{name} has {size} bytes in Python");'
    for path, offset, size in _list_fields(structure, "", 0):
        field = f"(({name}*)0)->{path}"
        # NVRTC 13.0 has no constant offsetof.
        yield (
            f"static_assert(__INTADDR__(&{field}) == {offset} && sizeof({field}) == {size}, "
            f'"{name}.{path} has offset {offset} and {size} bytes in Python");'
        )


def _list_fields(structure: Any, prefix: str, base_offset: int) -> Iterator[tuple[str, int, int]]:
    for name, field_type in structure._fields_:
        if not name.startswith("_"):
            offset = base_offset + getattr(structure, name).offset
            yield prefix + name, offset, ctypes.sizeof(field_type)
            if issubclass(field_type, ctypes.Structure):
                yield from _list_fields(field_type, f"{prefix}{name}.", offset)
