"""A build's task, from what its folder holds."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modelpress.errors import InputError, describe
from modelpress.serving import tokenizer
from modelpress.serving.build_info import BuildInfo
from modelpress.serving.specs import Preprocess
from modelpress.sources.model import Model
from modelpress.sources.task_choice import fallback_task, read_task
from modelpress.sources.task_handler import TaskHandler, task_of


class BuildTask:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tokenizer: tokenizer.Tokenizer | None = None

    def __call__(self, info: BuildInfo, options: Mapping[str, Any]) -> TaskHandler:
        if isinstance(info.preprocess, str):
            raise InputError(
                f"{self._folder} cannot predict: its inputs are prepared by {info.preprocess}, and "
                "a build holds no code. Call that function, and then the build with its arrays."
            )
        try:
            entry = read_task({**(info.task or {"uses": fallback_task().uses}), **options})
            settings = None if info.preprocess is None else Preprocess(**info.preprocess)
        except ValueError as error:
            raise InputError(f"{self._folder} cannot predict: {describe(error)}") from error
        if self._tokenizer is None and (path := self._folder / tokenizer.FILE).is_file():
            self._tokenizer = tokenizer.Tokenizer(path.read_text(encoding="utf-8"), info.inputs)
        tokenize = self._tokenizer
        model = Model(
            None, info.inputs, info.dims, settings, info.labels, None, tokenize, task=entry
        )
        task = task_of(model)
        if tokenize is None and settings is None and type(task).prepare is TaskHandler.prepare:
            self._check_takes_images(info)
        return task

    def _check_takes_images(self, info: BuildInfo) -> None:
        if len(info.inputs[0].shape) != 4:
            raise InputError(
                f"{self._folder} cannot predict: it takes no images, and has no {tokenizer.FILE}. "
                "Build it again from a model that has one, or call the build with arrays."
            )
        if info.inputs[0].dtype != "uint8":
            warnings.warn(
                f"the recipe of {self._folder} had no model.preprocess, so images are only "
                "resized, cropped and scaled to 0..1.",
                RuntimeWarning,
                stacklevel=4,
            )
