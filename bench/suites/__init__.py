"""Each module is a suite of its own name, with `rows(settings: Settings) -> Iterator[Row]`."""
