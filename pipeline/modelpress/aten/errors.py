"""The two ways in which lowering a call can stop."""


class NoRule(Exception):
    """These arguments have no canonical form, so the op is decomposed or keeps its torch name."""


class Inexpressible(Exception):
    """No graph computes what the program does. The message says why, and the way out."""


def random_op(what: str) -> Inexpressible:
    return Inexpressible(
        f"{what} draws random numbers, so no build could match the source. Put the model in eval "
        "mode before saving it, or pass the noise in as an input"
    )


def observer_is_on(what: str) -> Inexpressible:
    return Inexpressible(
        f"{what} is still observing, so a scale changes with every call. Call "
        "`model.apply(torch.ao.quantization.disable_observer)` first"
    )


class Raised(Exception):
    """The program raises on this path, so the graph need not have the path."""
