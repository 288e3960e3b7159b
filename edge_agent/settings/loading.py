"""Reads YAML into settings, and turns what is wrong with it into one line."""

import difflib
import re
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from edge_agent.errors import UserError
from edge_agent.section import Section

S = TypeVar("S", bound=Section)

MAX_BYTES = 1_000_000
_SECRET_WORDS = ("pass", "secret", "token", "host", "_file")
_UNSEEN = ((b"\t", "tab"), (b":\xc2\xa0", "no-break space"))


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{_without_address(key.value)}' is given twice",
                        problem_mark=key.start_mark,
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> object:
        """Leaves 010 and 1.10 as text, which a name keeps and a number is read from."""
        number = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return number if str(number) == node.value else node.value

    def construct_switch(self, node: yaml.ScalarNode) -> object:
        """Leaves on and off as text, since a limit of "off" would otherwise be one of 0."""
        return node.value

    def construct_date(self, node: yaml.ScalarNode) -> object:
        """Leaves an impossible one as text, so that the error names its setting."""
        try:
            return self.construct_yaml_timestamp(node)
        except ValueError:
            return node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_switch)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_date)


def load_section(section: type[S], path: Path) -> S:
    """Read ``path`` as ``section``, with paths relative to the file."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise UserError(f"{path}: over {MAX_BYTES:,} bytes, so not a settings file")
        document = yaml.load(text, _Loader)
    except OSError as error:
        raise UserError(f"{path}: cannot read the settings: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # YAML's own text quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        near = b"".join(text.splitlines()[max(0, line - 2) : line])
        hint = "".join(
            f"; type a plain space for the {name}" for mark, name in _UNSEEN if mark in near
        )
        problem = re.sub(
            r"(alias|tag|handle) '.*", r"\1; put the value in quotes", str(error.problem)
        )
        raise UserError(f"{path}, line {line}: not valid YAML: {problem}{hint}") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise UserError(f"{path}: not a settings file; save it as UTF-8 YAML") from None
    if not isinstance(document, dict):
        raise UserError(f"{path}: holds no settings; start from config.example.yaml")
    # A heading with every line under it commented out reads as null.
    document = {key: value for key, value in document.items() if value is not None}
    while True:
        try:
            return section.model_validate(document, context={"folder": path.absolute().parent})
        except ValidationError as error:
            problems = error.errors()
        if not [problem for problem in problems if _respelt(document, problem)]:
            # A misspelt key is also a missing one; the misspelling is the more useful half.
            problems.sort(key=lambda each: each["type"] != "extra_forbidden")
            described = "; ".join(_describe(section, problem) for problem in problems[:3])
            raise UserError(f"{path}: {described}")


def _respelt(document: Any, problem: ErrorDetails) -> bool:
    """Correct a choice that is right but for its letter case, as in ``log_level: INFO``."""
    if problem["type"] == "literal_error":
        steps, choices = problem["loc"], problem["ctx"]["expected"]
    elif problem["type"] == "union_tag_invalid":
        steps, choices = (*problem["loc"], "type"), problem["ctx"]["expected_tags"]
    else:
        return False
    holder, place, value = None, None, document
    for step in steps:
        # The location also names the members of unions, which are no keys.
        if step in (
            value
            if isinstance(value, dict)
            else range(len(value) if isinstance(value, list) else 0)
        ):
            holder, place, value = value, step, value[step]
    for choice in re.findall(r"'([^']*)'", choices):
        if (
            holder
            and isinstance(value, str)
            and choice != value
            and choice.lower() == value.lower()
        ):
            holder[place] = choice
            return True
    return False


def _sections_in(annotation: Any) -> Iterator[type[Section]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _sections_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation


def _locate(section: type[Section], location: tuple[int | str, ...]) -> tuple[str, list[str]]:
    """The key as the user wrote it, and the keys that are allowed beside it."""
    sections, key, allowed = [section], "", list[str]()
    for step in location:
        tagged = [
            each
            for each in sections
            if (tag := each.model_fields.get("type")) and step in get_args(tag.annotation)
        ]
        if isinstance(step, int):
            key += f"[{step}]"
        elif tagged and len(sections) > 1:
            sections = tagged
        else:
            key += f".{step}"
            fields = {name: field for each in sections for name, field in each.model_fields.items()}
            allowed = list(fields)
            sections = list(_sections_in(fields[step].annotation)) if step in fields else []
    return key.removeprefix("."), allowed


def _without_address(text: str) -> str:
    """An address may hold a password or a token, wherever it has been typed."""
    return re.sub(r"[\w+-]*://.*", "<an address>", text, flags=re.DOTALL)


def _unknown_key(key: str, typed: str, value: object, allowed: list[str]) -> str:
    """A password that lacks the space after its colon, or holds a comma, is read as a key."""
    holder, (name, colon, _) = key.removesuffix(_without_address(typed)), typed.partition(":")
    if colon and name in allowed:
        return f"{holder}{name}: put a space after its colon"
    name = _without_address(typed).partition(":")[0]
    if close := difflib.get_close_matches(name.lower(), allowed, 1):
        return f"{holder}{name}: unknown key; did you mean '{close[0]}'?"
    if value is None and any("password" in each for each in allowed):
        return f"{holder[:-1]}: has an unknown key with no value; put text with a comma in quotes"
    return f"{holder}{name}: unknown key; use one of {', '.join(allowed)}"


def _describe(section: type[Section], problem: ErrorDetails) -> str:
    key, allowed = _locate(section, problem["loc"])
    key = _without_address(key)
    match problem["type"]:
        case "extra_forbidden":
            return _unknown_key(key, str(problem["loc"][-1]), problem["input"], allowed)
        case "missing":
            return f"{key}: missing; add it as config.example.yaml shows"
        case "union_tag_not_found":
            return f"{key}.type: missing; add it as config.example.yaml shows"
        case "union_tag_invalid":
            context = problem["ctx"]
            tag = _without_address(context["tag"])
            return f"{key}.type: '{tag}' is not one of {context['expected_tags']}"
        case "model_type" | "model_attributes_type":
            return f"{key}: should be a section, with its keys indented under it"
    fix = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    value = problem["input"]
    secret = (isinstance(value, str) and "://" in value) or any(
        word in key for word in _SECRET_WORDS
    )
    if secret or isinstance(value, dict | list):
        return f"{key}: {fix}".removeprefix(": ")
    return f"{key}: {reprlib.repr(value)} is not allowed; {fix}"
