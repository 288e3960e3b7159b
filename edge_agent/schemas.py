"""Puts the docstrings of a model's fields into its JSON schema."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic import BaseModel


def describe_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Pydantic's ``use_attribute_docstrings`` would parse the source at the start of every run."""
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(base)).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    schema["properties"][name]["description"] = inspect.cleandoc(text)
