"""`elbowroom explain`."""


def explain(file: str, as_json: bool, html: str | None) -> None:
    raise NotImplementedError
