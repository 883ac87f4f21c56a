"""Writes the reference of commands, settings and views from the code.

    python docs/generate_reference.py

Each page keeps its hand-written text, and gets a new part between its two marker comments.
"""

import inspect
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import get_args

import click
import duckdb
from pydantic import BaseModel

from tilewright.cli import main
from tilewright.warehouse import schema
from tilewright.workflows.settings import Settings

FOLDER = Path(__file__).parent / "reference"
BEGIN = "<!-- Written by docs/generate_reference.py. To change it, edit the code. -->"
END = "<!-- End of the generated part. -->"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def walk_commands(context: click.Context) -> Iterator[click.Context]:
    """Yield the context of every command below this one, depth first."""
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            command = group.get_command(context, name)
            assert command is not None
            yield (child := click.Context(command, context, name))
            yield from walk_commands(child)


def commands() -> Iterator[str]:
    contexts = list(walk_commands(click.Context(main, info_name="tilewright")))
    names = [context.command_path.removeprefix("tilewright ") for context in contexts]
    helps = [inspect.cleandoc(context.command.help or "") for context in contexts]
    links = [f"[`{name}`](#{name.replace(' ', '-')})" for name in names]
    summaries = [text.partition("\n\n")[0] for text in helps]
    yield table(["Command", "Does"], zip(links, summaries, strict=True))
    for name, text, context in zip(names, helps, contexts, strict=True):
        usage = " ".join(context.command.collect_usage_pieces(context))
        yield f"## {name}\n\n```text\n{context.command_path} {usage}\n```"
        yield text.replace("\b\n", "")
        if rows := list(describe_flags(context)):
            yield table(["Flag", "Meaning"], rows)


def describe_flags(context: click.Context) -> Iterator[tuple[str, str]]:
    """Yield each flag's spelling and help, with its default even where --help leaves that out."""
    for flag in context.command.params:
        if isinstance(flag, click.Option) and (record := flag.get_help_record(context)):
            meaning = flag.help or ""
            if flag.required:
                meaning += " [required]"
            elif type(flag.default) in (str, int, float) and "[default" not in meaning:
                meaning += f" [default: {flag.default}]"
            yield f"`{record[0].removesuffix(' RANGE')}`", meaning


def settings(model: type[BaseModel] = Settings, heading: str = "Top level") -> Iterator[str]:
    rows, sections = [], []
    for name, field in model.model_fields.items():
        # A section is a model, or a dict of models whose keys the user chooses.
        kind = (field.annotation, *get_args(field.annotation))[-1]
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            path = name if model is Settings else f"{heading.strip('[]')}.{name}"
            sections.append((kind, f"[{path}]" if kind is field.annotation else f"[{path}.NAME]"))
        else:
            assert field.description, f"Give {model.__name__}.{name} a description."
            has_default = not field.is_required() and field.default not in (None, [], {})
            default = f"`{json.dumps(field.default)}`" if has_default else ""
            rows.append((f"`{name}`", default, field.description))
    yield f"### {heading}"
    yield table(["Setting", "Default", "Meaning"], rows)
    for section in sections:
        yield from settings(*section)


def views() -> Iterator[str]:
    with duckdb.connect() as connection:
        schema.create_tables(connection)
        schema.create_views(connection)
        schema.comment_on_columns(connection)
        found = connection.execute(
            """
            SELECT
                view_name, v.comment,
                list((column_name, data_type, c.comment) ORDER BY column_index)
            FROM duckdb_views() v JOIN duckdb_columns() c ON table_oid = view_oid
            WHERE v.schema_name = 'main' AND NOT v.internal
            GROUP BY ALL
            ORDER BY view_name
            """
        ).fetchall()
    # A column that several views have is described once, in its most common meaning.
    uses = Counter(column for _, _, columns in found for column in columns)
    common = {column[0]: column for column, count in uses.most_common()[::-1] if count > 1}

    def describe(columns: Iterable[tuple[str, str, str]]) -> str:
        rows = ((f"`{name}`", f"`{kind}`", comment) for name, kind, comment in columns)
        return table(["Column", "Type", "Meaning"], rows)

    yield table(["View", "Holds"], ((f"[`{view}`](#{view})", text) for view, text, _ in found))
    for view, comment, columns in found:
        yield f"## {view}\n\n{comment}"
        if names := [f"`{column[0]}`" for column in columns if column in common.values()]:
            yield f"[Common columns](#common-columns): {', '.join(names)}."
        if particular := [column for column in columns if column not in common.values()]:
            yield describe(particular)
    yield "## Common columns"
    yield describe(sorted(common.values()))


def current_pages() -> dict[Path, str]:
    """Return what each generated page should hold."""
    pages = {}
    for generate in (commands, settings, views):
        path = FOLDER / f"{generate.__name__}.md"
        before, _, rest = path.read_text().partition(BEGIN)
        pages[path] = "\n\n".join([before + BEGIN, *generate(), END + rest.partition(END)[2]])
    return pages


if __name__ == "__main__":
    for page, content in current_pages().items():
        page.write_text(content)
