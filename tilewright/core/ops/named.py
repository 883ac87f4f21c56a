"""Defines problems of any op, which state their own sizes and tags by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self
from urllib.parse import quote, unquote

from tilewright.core.dtypes import dtype_name
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem, Variant, check_sizes

_NUMBER = re.compile(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?")
_RESERVED = re.compile(r"[:=%',\s\x00-\x1f]")


def tag_text(name: str, value: object) -> str:
    """Return a tag's stored spelling: `true` for `True`, and `fp16` for a dtype of `float16`."""
    text = str(value).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    return dtype_name(text) if name.lower().endswith("dtype") else text


@dataclass(frozen=True)
class NamedProblem(Problem):
    """A problem such as `rmsnorm:dtype=fp16:rows=4096:cols=1024`.

    A policy generalises over the sizes, and there is one policy for each combination of tags. In
    the key, a tag that looks like a number is quoted, as `causal='1'`, to tell it from a size.
    """

    op: str
    named_sizes: tuple[tuple[str, int], ...]  # in the user's order
    named_tags: tuple[tuple[str, str], ...] = ()  # sorted by name

    EXAMPLE = "rmsnorm:dtype=fp16:rows=4096:cols=1024"

    def __post_init__(self) -> None:
        names = [name for name, _ in (*self.named_sizes, *self.named_tags)]
        if not all(name.strip() for name in (self.op, *names)):
            raise TilewrightError(f"An op, size or tag has no name in {self.key}.")
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise TilewrightError(f"{repeated[0]} is given twice in {self.key}.")
        check_sizes(self.dims)

    @classmethod
    def of(
        cls, op: str, sizes: Mapping[str, int], tags: Mapping[str, object] | None = None
    ) -> Self:
        texts = sorted((name, tag_text(name, value)) for name, value in (tags or {}).items())
        return cls(op, tuple(sizes.items()), tuple(texts))

    @classmethod
    def parse(cls, fields: Sequence[str]) -> Self:
        """Parse the op and then its `name=value` fields."""
        sizes, tags = [], []
        for field in fields[1:]:
            name, _, value = (part.strip() for part in field.partition("="))
            name = unquote(name)
            if re.fullmatch("[-+]?[0-9]{1,30}", value):
                sizes.append((name, int(value)))
            elif not value or _NUMBER.fullmatch(value):
                raise TilewrightError(
                    f"{field!r} is not a size, which is a whole number. Write a tag's number in "
                    "quotes, as in causal='1'."
                )
            else:
                tags.append((name, tag_text(name, unquote(value.strip("'")))))
        return cls(unquote(fields[0].strip()), tuple(sizes), tuple(sorted(tags)))

    @cached_property
    def key(self) -> str:
        tags = (f"{_escaped(name)}={_tag_field(value)}" for name, value in self.named_tags)
        sizes = (f"{_escaped(name)}={size}" for name, size in self.named_sizes)
        return ":".join([_escaped(self.op), *tags, *sizes])

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(size for _, size in self.named_sizes)

    @cached_property
    def variant(self) -> Variant:
        dtype, dims = dict(self.named_tags).get("dtype", ""), tuple(dict(self.named_sizes))
        return Variant(self.op, dtype, "", "", named_tags=self.named_tags, named_dims=dims)

    def in_order(self, dims: Sequence[str]) -> Self:
        """Return the same problem with its sizes in the order of `dims`, which names them all."""
        return replace(self, named_sizes=tuple((name, self.dims[name]) for name in dims))


def _escaped(text: str) -> str:
    """Percent-encode the characters that have a meaning in a key or in a list of keys."""
    return _RESERVED.sub(lambda match: quote(match[0], safe=""), text)


def _tag_field(value: str) -> str:
    return f"'{value}'" if not value or _NUMBER.fullmatch(value) else _escaped(value)
