"""The two files with which onnxruntime-genai loads a build of a decoder."""

import json
from pathlib import Path
from typing import Any

from modelpress.api import CachedParts, TaskHandler
from modelpress_plugins.targets.onnx.names import DECODER


def write_genai_files(folder: Path, parts: CachedParts, task: TaskHandler) -> None:
    """Its configuration has one shape for all layers' caches, and no place for our encoder."""
    shapes = {value.shape for layer in parts.layers for value in layer.past}
    decoding, vocabulary = task.decoding, parts.decoder.outputs[0].shape[2]
    if parts.encoder or len(shapes) > 1 or decoding is None:
        return
    ((_, heads, _, size),) = shapes
    query_heads = parts.layers[0].node.output.shape[1]
    stop = list(decoding.stop) or [vocabulary - 1 if isinstance(vocabulary, int) else 0]
    names = {"past": "past_key_values.%d.", "present": "present.%d."}
    cache = {
        side: {f"{side}_{kind}_names": stem + kind for kind in ("key", "value")}
        for side, stem in names.items()
    }
    decoder: dict[str, Any] = {
        "filename": DECODER,
        "session_options": {"provider_options": []},
        "head_size": size,
        "hidden_size": int(query_heads or 0) * int(size or 0),
        "num_attention_heads": query_heads,
        "num_key_value_heads": heads,
        "num_hidden_layers": len(parts.layers),
        "inputs": {"input_ids": "input_ids", "attention_mask": "attention_mask", **cache["past"]},
        "outputs": {"logits": "logits", **cache["present"]},
    }
    model = {
        "type": "decoder",
        "context_length": decoding.context,
        "vocab_size": vocabulary,
        "bos_token_id": stop[0],
        "pad_token_id": stop[0],
        "eos_token_id": stop,
        "decoder": decoder,
    }
    search = {"max_length": decoding.context, "past_present_share_buffer": True, "do_sample": False}
    _write(folder / "genai_config.json", {"model": model, "search": search})
    if task.tokenize is not None:
        tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast"}
        tokenizer |= getattr(task.options, "special_tokens", {})
        if template := getattr(task.options, "chat_template", None):
            tokenizer["chat_template"] = template
        _write(folder / "tokenizer_config.json", tokenizer)


def _write(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
