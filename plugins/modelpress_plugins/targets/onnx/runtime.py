"""Running a build in ONNX Runtime."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import onnxruntime

from modelpress.api import Array, BuildInfo, Step
from modelpress_plugins.targets.onnx.generation.sequence import CachedSequence
from modelpress_plugins.targets.onnx.names import DECODER, ENCODER, FILE


def session_options(threads: int | None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # Errors are raised; logging would print each of them a second time.
    options.log_severity_level = 4
    return options


def open_session(
    model: Path | bytes, options: onnxruntime.SessionOptions
) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def try_opening(path: Path) -> str | None:
    """ONNX Runtime's complaint, if any. Valid ONNX may lack a kernel, as float64 often does."""
    options = session_options(threads=1)
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        open_session(path, options)
    except Exception as error:  # noqa: BLE001 - its errors share no base class
        return str(error).replace(str(path), path.name)
    return None


def try_running(model: bytes, feeds: Sequence[dict[str, Array]]) -> list[list[Array] | str] | None:
    """The outputs or the complaint for each feed. None if ONNX Runtime cannot open the model."""
    try:
        session = open_session(model, session_options(threads=1))
    except Exception:  # noqa: BLE001 - its errors share no base class
        return None

    def answer(feed: dict[str, Array]) -> list[Array] | str:
        try:
            return session.run(None, feed)
        except Exception as error:  # noqa: BLE001 - as above
            return str(error)

    return list(map(answer, feeds))


def load(folder: Path, info: BuildInfo, threads: int | None) -> Callable[..., list[Array]]:
    if "parts" in info.details:
        return _Generator(folder, info, threads)
    session = open_session(folder / FILE, session_options(threads))
    return lambda *inputs: session.run(None, feed(info, inputs))


class _Generator:
    """The whole graph is opened when it is first called: generating needs only the parts."""

    def __init__(self, folder: Path, info: BuildInfo, threads: int | None) -> None:
        def opened(name: str) -> onnxruntime.InferenceSession:
            options = session_options(threads)
            # Each session has threads of its own, which would spin while another one works.
            if name != DECODER:
                options.add_session_config_entry("session.force_spinning_stop", "1")
            return open_session(folder / name, options)

        self._info, self._whole = info, functools.cache(functools.partial(opened, FILE))
        self._parts = {name: opened(name) for name in info.details["parts"]}

    def __call__(self, *inputs: Array) -> list[Array]:
        return self._whole().run(None, feed(self._info, inputs))

    def decoder(self, *given: Array) -> Step:
        encoded = {}
        if encoder := self._parts.get(ENCODER):
            inputs = {spec.name: x for spec, x in zip(encoder.get_inputs(), given, strict=True)}
            names = [spec.name for spec in encoder.get_outputs()]
            encoded = dict(zip(names, encoder.run(None, inputs), strict=True))
        return CachedSequence(self._parts[DECODER], encoded)


def feed(info: BuildInfo, inputs: Sequence[Array]) -> dict[str, Array]:
    return {spec.name: array for spec, array in zip(info.inputs, inputs, strict=True)}
