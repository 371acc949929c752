"""What a repository's sentence-transformers files say. That library is never imported."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import transformers
from pydantic import BaseModel, ConfigDict, PositiveInt, RootModel, ValidationError
from torch import nn

from modelpress.api import InputError
from modelpress_plugins.sources.models import PoolingMode, TransformersOptions
from modelpress_plugins.sources.models.checkpoints import load_weights
from modelpress_plugins.sources.models.hub import fetching
from modelpress_plugins.sources.models.pooling import EMBEDDING, Dense, Normalize, Truncate

_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
"""Early releases named the encoder's settings after its family."""

_OLD_POOLING_KEYS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""In the order in which their vectors are joined."""

_WITHOUT_EFFECT = {"module_output_name", "unpad_inputs", "query_length", "document_length"}
"""Settings of the encoder that do not change what `encode` and `predict` give."""


class NotReproducible(InputError):
    """The files ask for something that a build would not do."""


class _File(BaseModel):
    model_config = ConfigDict(extra="allow", protected_namespaces=())


class _Entry(_File):
    type: str
    path: str = ""

    @property
    def kind(self) -> str:
        """The class's name, whose package differs from release to release."""
        is_built_in = self.type.startswith("sentence_transformers.")
        return self.type.rpartition(".")[2] if is_built_in else f"custom {self.type}"


class ModelSettings(_File):
    model_type: str = "SentenceTransformer"
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: PositiveInt | None = None
    activation_fn: str | None = None


class EncoderSettings(_File):
    max_seq_length: PositiveInt | None = None
    do_lower_case: bool = False
    transformer_task: str = "feature-extraction"
    modality_config: dict[str, dict[str, Any]] = {}


class _PoolingSettings(_File):
    pooling_mode: list[PoolingMode] | PoolingMode | None = None
    include_prompt: bool = True


class _LayerSettings(_File):
    module_input_name: str = EMBEDDING
    module_output_name: str | None = None


class _DenseSettings(_LayerSettings):
    in_features: PositiveInt
    out_features: PositiveInt
    bias: bool = True
    activation_function: str = "torch.nn.Tanh"
    use_residual: bool = False


class _LayerNormSettings(_LayerSettings):
    dimension: PositiveInt


class Head(NamedTuple):
    """What follows the encoder."""

    modes: list[str]
    includes_prompt: bool
    layers: list[nn.Module]


F = TypeVar("F", bound=BaseModel)


@dataclass
class SentenceFiles:
    options: TransformersOptions

    @cached_property
    def modules(self) -> list[_Entry]:
        """Empty unless sentence-transformers saved the repository."""
        found = self._read("modules.json", RootModel[list[_Entry]])
        return found.root if found else []

    @cached_property
    def settings(self) -> ModelSettings:
        name = "config_sentence_transformers.json"
        return (self._read(name, ModelSettings) if self.modules else None) or ModelSettings()

    @cached_property
    def encoder(self) -> EncoderSettings:
        names = [f"sentence_{family}_config.json" for family in _FAMILIES if self.modules]
        found = (self._read(name, EncoderSettings) for name in names)
        return next(filter(None, found), EncoderSettings())

    def head(self, modality: str) -> Head:
        """Raises `NotReproducible` for all but an encoder, a pooling and layers that are known."""
        self.check_encoder("SentenceTransformer", modality, "last_hidden_state")
        entries = [entry for entry in self.modules[1:] if entry.kind != "Dropout"]
        makers: dict[str, Callable[[str], nn.Module]] = {
            "Dense": self._dense,
            "LayerNorm": self._layer_norm,
            "Normalize": self._normalize,
        }
        if not entries:
            raise self.refusal("no Pooling module", "modules.json")
        for position, entry in enumerate(entries):
            if entry.kind not in (makers if position else ["Pooling"]):
                raise self.refusal(f"the module {entry.type} at this place", "modules.json")
        pooling = self._config(entries[0].path, _PoolingSettings)
        old = [mode for key, mode in _OLD_POOLING_KEYS.items() if getattr(pooling, key, False)]
        modes = pooling.pooling_mode or old or "mean"
        layers = [makers[entry.kind](entry.path) for entry in entries[1:]]
        if self.settings.truncate_dim:
            layers.append(Truncate(self.settings.truncate_dim))
        return Head([modes] if isinstance(modes, str) else [*modes], pooling.include_prompt, layers)

    def check_encoder(self, model_type: str, modality: str, output: str) -> None:
        """That the first module is the repository's own model, called as modelpress calls it."""
        if self.settings.model_type != model_type:
            raise self.refusal(f"a {self.settings.model_type}", "config_sentence_transformers.json")
        if (first := self.modules[0]).kind != "Transformer" or first.path not in ("", "."):
            raise self.refusal(f"{first.type} in '{first.path}' as the encoder", "modules.json")
        file, extra = "sentence_bert_config.json", self.encoder.model_extra or {}
        if unknown := [key for key in extra if extra[key] and key not in _WITHOUT_EFFECT]:
            raise self.refusal(f"the setting {unknown[0]}", file)
        calls = self.encoder.modality_config
        usual = {"method": "forward", "method_output_name": output}
        if calls and ("message" in calls or calls.get(modality) != usual):
            raise self.refusal(f"the modality_config {calls!r:.200}", file)

    def refusal(self, what: str, file: str) -> NotReproducible:
        return NotReproducible(
            f"'{self.options.name}' has {what} ({file}), which modelpress cannot reproduce. Wrap "
            "the whole model in a function of your own: model: {uses: python, factory: ...}."
        )

    def _dense(self, folder: str) -> nn.Module:
        settings = self._layer_config(folder, _DenseSettings)
        name = settings.activation_function
        cls = getattr(nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
        if getattr(cls, "__module__", "") != nn.Tanh.__module__ and cls is not nn.Identity:
            raise self.refusal(f"the activation {name}", f"{folder}/config.json")
        assert cls is not None
        sizes = settings.in_features, settings.out_features
        return self._trained(Dense(sizes, settings.bias, cls(), settings.use_residual), folder)

    def _layer_norm(self, folder: str) -> nn.Module:
        norm = nn.LayerNorm(self._layer_config(folder, _LayerNormSettings).dimension)
        return self._trained(nn.Sequential(OrderedDict(norm=norm)), folder)

    def _normalize(self, folder: str) -> nn.Module:
        if self._find(str(PurePosixPath(folder, "config.json"))):  # Older releases wrote none.
            self._layer_config(folder, _LayerSettings)
        return Normalize()

    def _trained(self, layer: nn.Module, folder: str) -> nn.Module:
        names = (str(PurePosixPath(folder, x)) for x in ("model.safetensors", "pytorch_model.bin"))
        if (path := next(filter(None, map(self._find, names)), None)) is None:
            raise self._missing(f"{folder}/model.safetensors")
        load_weights(layer, path, None)
        return layer

    def _layer_config(self, folder: str, form: type[F]) -> F:
        settings: Any = self._config(folder, form)
        names = {settings.module_input_name, settings.module_output_name or EMBEDDING}
        if others := names - {EMBEDDING}:
            raise self.refusal(f"a module that works on {min(others)}", f"{folder}/config.json")
        return settings

    def _config(self, folder: str, form: type[F]) -> F:
        name = str(PurePosixPath(folder, "config.json"))
        if (settings := self._read(name, form)) is None:
            raise self._missing(name)
        return settings

    def _missing(self, name: str) -> InputError:
        return NotReproducible(
            f"'{self.options.name}' lacks {name}, which its modules.json needs. Copy or download "
            "the whole repository, with its subfolders."
        )

    def _read(self, name: str, form: type[F]) -> F | None:
        if (path := self._find(name)) is None:
            return None
        with fetching(self.options.name):
            text = path.read_text(encoding="utf-8-sig")
        try:
            return form.model_validate_json(text)
        except ValidationError as error:
            fault = error.errors()[-1]
            key = next((f"{part}: " for part in fault["loc"] if isinstance(part, str)), "")
            raise InputError(
                f"cannot read {name} of '{self.options.name}': {key}{fault['msg']}. Save the "
                "model again with sentence-transformers, or correct the file."
            ) from error

    def _find(self, name: str) -> Path | None:
        with fetching(self.options.name):
            found = transformers.utils.cached_file(
                str(self.options.name),
                name,
                revision=self.options.revision,
                _raise_exceptions_for_missing_entries=False,
            )
        return None if found is None else Path(found)
