"""What ends a conversion early."""


class Unsupported(Exception):
    """Why a node cannot be converted."""


class SizeFound(Exception):
    """The model runs at one size of a symbol only, so the conversion starts again with that."""

    def __init__(self, symbol: str, size: int) -> None:
        self.symbol = symbol
        self.size = size
