"""What every kernel needs: a launch, flat parameters and plain accesses."""

_EXPORTS: dict[str, tuple[str, ...]] = {}
