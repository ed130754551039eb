"""How a case refuses to give a figure."""


class BenchError(Exception):
    """A program is missing, failed, or did not do the work."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"{what}: expected {wanted}, found {found}")
