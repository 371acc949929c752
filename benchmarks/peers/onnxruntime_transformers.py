"""ONNX Runtime's route for a sentence encoder: its transformer optimizer, then dynamic int8."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

FILE, BATCH = "model.onnx", 32


def convert(name: str, folder: Path) -> None:
    """From the ONNX file that is published for the model: the optimizer knows its patterns."""
    from huggingface_hub import hf_hub_download
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    folder.mkdir(parents=True, exist_ok=True)
    for file in ("onnx/model.onnx", "tokenizer.json"):
        (folder / Path(file).name).write_bytes(Path(hf_hub_download(name, file)).read_bytes())
    optimized = optimize_model(str(folder / FILE), "bert", opt_level=0)
    print("fused:", {op: n for op, n in optimized.get_fused_operator_statistics().items() if n})
    optimized.save_model_to_file(str(folder / "float.onnx"))
    options = {"DefaultTensorType": TensorProto.FLOAT}
    quantize_dynamic(folder / "float.onnx", folder / FILE, per_channel=True, extra_options=options)


class Encoder:
    """Mean pooling, in batches of 32. It `sorts` by length as sentence-transformers does."""

    def __init__(self, folder: Path, threads: int, sorts: bool) -> None:
        import tokenizers

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session, self._sorts = onnxruntime.InferenceSession(folder / FILE, options), sorts
        self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.enable_truncation(256)
        self._tokenizer.enable_padding()

    def predict(self, texts: Sequence[str]) -> np.ndarray:
        order = np.argsort([-len(text) * self._sorts for text in texts], stable=True)
        starts = range(0, len(texts), BATCH)
        parts = [self._encode([texts[n] for n in order[i : i + BATCH]]) for i in starts]
        return np.concatenate(parts)[order.argsort()]

    def _encode(self, texts: Sequence[str]) -> np.ndarray:
        encodings = self._tokenizer.encode_batch_fast(texts)
        ids, mask = (
            np.array([getattr(x, k) for x in encodings]) for k in ("ids", "attention_mask")
        )
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = np.einsum("btc,bt->bc", self._session.run(None, feed)[0], mask.astype(np.float32))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)
