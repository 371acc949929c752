"""Running a build in ONNX Runtime."""

from collections.abc import Callable, Sequence
from pathlib import Path

import onnxruntime

from modelpress.api import Array, BuildInfo
from modelpress_plugins.targets.onnx.names import FILE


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
    session = open_session(folder / FILE, session_options(threads))
    return lambda *inputs: session.run(None, feed(info, inputs))


def feed(info: BuildInfo, inputs: Sequence[Array]) -> dict[str, Array]:
    return {spec.name: array for spec, array in zip(info.inputs, inputs, strict=True)}
