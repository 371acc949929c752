"""Small recognizers with random weights, saved as transformers saves real ones."""

import json

import numpy as np
import soundfile
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from modelpress.api import DataSource, ModelSource
from modelpress.host.registry import implementation, registry
from modelpress.sources.opening import open_model
from modelpress_plugins.sources.data.babble import babble

RATE = 16_000
LANGUAGES = ("<|en|>", "<|de|>", "<|fr|>")
TASKS = {"translate": "<|translate|>", "transcribe": "<|transcribe|>"}


def save_whisper(folder, multilingual=True, **saved):
    """Its window is one second."""
    letters = sorted(ByteLevel.alphabet())[:90]
    vocab = {token: id for id, token in enumerate([*letters, "Ġ", "<|endoftext|>"])}
    tokenizer = transformers.WhisperTokenizer(vocab=vocab, merges=[])
    specials = ["<|startoftranscript|>", *LANGUAGES, *TASKS.values()]
    specials += ["<|startofprev|>", "<|notimestamps|>"]
    tokenizer.add_special_tokens({"additional_special_tokens": specials})
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(51)])
    ids = tokenizer.get_vocab()
    tokens = dict.fromkeys(("eos_token_id", "bos_token_id", "pad_token_id"), ids["<|endoftext|>"])
    tokens |= {
        "decoder_start_token_id": ids["<|startoftranscript|>"],
        "suppress_tokens": [*range(0, 90, 3), *(ids[token] for token in specials)],
        "begin_suppress_tokens": [*range(1, 90, 3), ids["<|endoftext|>"]],
    }
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    config = transformers.WhisperConfig(
        vocab_size=len(ids),
        d_model=32,
        max_source_positions=50,
        max_target_positions=20,
        init_std=0.4,
        **{f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()},
        **tokens,
    )
    torch.manual_seed(0)
    module = transformers.WhisperForConditionalGeneration(config)
    if multilingual:
        saved["lang_to_id"] = {token: ids[token] for token in LANGUAGES}
        saved["task_to_id"] = {task: ids[token] for task, token in TASKS.items()}
        saved.setdefault("forced_decoder_ids", [[1, None], [2, ids["<|transcribe|>"]]])
    module.generation_config = transformers.GenerationConfig(
        is_multilingual=multilingual,
        no_timestamps_token_id=ids["<|notimestamps|>"],
        max_initial_timestamp_index=5,
        max_length=20,
        **tokens,
        **saved,
    )
    for part in (module, tokenizer, transformers.WhisperFeatureExtractor(chunk_length=1)):
        part.save_pretrained(folder)
    return folder


def save_ctc(folder):
    """Like the published Wav2Vec2, it lacks the weight that only masks frames in training."""
    vocab = {token: id for id, token in enumerate(["A", "B", "_", "<pad>", "C", "'", "<unk>"])}
    (folder / "vocab.json").write_text(json.dumps(vocab))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(
        folder / "vocab.json", bos_token=None, eos_token=None, word_delimiter_token="_"
    )
    config = transformers.Wav2Vec2Config(
        vocab_size=len(vocab),
        pad_token_id=vocab["<pad>"],
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        conv_dim=(8, 8, 8),
        conv_kernel=(10, 16, 8),
        conv_stride=(5, 8, 8),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    module = transformers.Wav2Vec2ForCTC(config)
    del module.wav2vec2.masked_spec_embed
    for part in (module, tokenizer, transformers.Wav2Vec2FeatureExtractor()):
        part.save_pretrained(folder)
    return folder


def opened(folder, **options):
    declared = registry().find(ModelSource, "transformers").options
    return open_model("transformers", declared.model_validate({"name": folder, **options}))


def samples(model, **options):
    source = registry().find(DataSource, "audio")
    return implementation(source.load)(source.options.model_validate(options), model)


def sound(seconds, seed=0):
    parts = [babble(seed + number).samples for number in range(int(seconds) + 1)]
    return np.concatenate(parts)[: round(seconds * RATE)]


def write_clips(folder, texts, seconds=0.9):
    """As `0.wav` and so on, with a `metadata.csv`."""
    folder.mkdir(exist_ok=True)
    for number in range(len(texts)):
        soundfile.write(folder / f"{number}.wav", sound(seconds, number), RATE, "FLOAT")
    rows = "".join(f'{number}.wav,"{text}"\n' for number, text in enumerate(texts))
    (folder / "metadata.csv").write_text(f"file_name,text\n{rows}", encoding="utf-8")
    return folder


class Reference:
    """transformers' own greedy decoding."""

    def __init__(self, name):
        self.processor = transformers.WhisperProcessor.from_pretrained(name)
        self.module = transformers.WhisperForConditionalGeneration.from_pretrained(name)

    def __call__(self, samples, **options):
        is_long = len(samples) > self.processor.feature_extractor.n_samples
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        features = self.processor(samples, sampling_rate=RATE, return_tensors="pt", **whole)
        tokens = self.module.generate(features.input_features, return_timestamps=is_long, **options)
        return self.processor.decode(tokens[0], skip_special_tokens=True)
