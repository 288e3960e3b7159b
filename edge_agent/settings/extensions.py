"""Settings that name a source or a detector from outside the package."""

from types import ModuleType
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    ImportString,
    PlainSerializer,
    SerializeAsAny,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from edge_agent.section import Section


class Extension(Section):
    """A class, and the settings that its own ``Settings`` section checks."""

    use: Annotated[ImportString[Any], PlainSerializer(repr)]
    """As ``module:name``."""
    settings: SerializeAsAny[Section] = Field(default_factory=dict, validate_default=True)

    @field_validator("use", mode="wrap")
    @classmethod
    def _imported(cls, given: object, load: ValidatorFunctionWrapHandler) -> object:
        try:
            use = load(given)
        except ValueError:
            raise
        except Exception as error:
            raise ValueError(
                f"it cannot be imported ({error!r}); write module:Class, with no folder or .py"
            ) from error
        if isinstance(use, ModuleType) and not hasattr(use, "build"):
            raise ValueError("that is a module; name its class too, as in module:Class")
        return use

    @field_validator("settings", mode="before")
    @classmethod
    def _its_own(cls, given: object, info: ValidationInfo) -> Section:
        if "use" not in info.data:
            return Section()
        section: type[Section] = getattr(info.data["use"], "Settings", Section)
        return section.model_validate(given, context=info.context)


class CustomDetectorSettings(Extension):
    """A detector that is made as ``use.build(layout, settings)`` for the first source it suits."""

    @field_validator("use")
    @classmethod
    def _builds(cls, use: object) -> object:
        if not callable(getattr(use, "build", None)):
            raise ValueError("it has no method build(layout, settings), so it is no detector")
        return use


class CustomSourceSettings(Extension):
    """A source that is made as ``use(settings)``."""

    type: Literal["custom"]
    live: bool = True
    """False for one that replays or simulates."""
