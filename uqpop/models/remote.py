"""A UM-Bridge server as a model."""

from collections.abc import Mapping, Sequence
from typing import Any

from uqpop.models.initial import Initial
from uqpop.models.model import Model


class UMBridge(Model):
    """The model `name` on the UM-Bridge server at `url`."""

    def __init__(
        self,
        url: str,
        name: str,
        initial: Mapping[Any, Any] | Initial,
        outputs: Sequence[str],
        config: Mapping[str, Any] | None = None,
        conditions: Mapping[Any, Any] | Initial | None = None,
        **options: Any,
    ) -> None:
        def call(**inputs: float) -> dict[str, Any]:
            import umbridge

            vectors = umbridge.HTTPModel(url, name)([list(inputs.values())], dict(config or {}))
            return dict(zip(outputs, vectors[0], strict=True))

        super().__init__(call, initial, conditions=conditions, **options)
