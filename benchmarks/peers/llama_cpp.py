"""llama.cpp's programs, from the PATH, on a Llama model that the `gguf` package writes for them."""

import json
import re
import subprocess

import numpy as np

_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in "qkv"},
    **{f"mlp.{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
}


def _run(*command):
    done = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    return done.stdout, done.stderr


def write_f16(module, tokenizer, path):
    """For SmolLM2's tokenizer. The perplexity of this file shows whether it is right."""
    import gguf

    config, writer = module.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_add_bos_token(False)
    for name, parameter in module.named_parameters():
        array = parameter.numpy(force=True)
        if "q_proj" in name or "k_proj" in name:  # It rotates neighbours, and not halves.
            halves = array.reshape(-1, 2, config.head_dim // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        for old, new in _NAMES.items():
            name = name.replace(old, new)
        writer.add_tensor(name, array.astype(np.float16) if array.ndim == 2 else array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(f16, path, kind):
    _run("llama-quantize", f16, path, kind)


def perplexity(path, text, length, chunks, threads):
    """Of the second half of each chunk."""
    sizes = ["-c", length, "-b", length, "--chunks", chunks]
    printed = "".join(_run("llama-perplexity", "-m", path, "-f", text, "-t", threads, *sizes))
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", printed)[1])


class Bench:
    def __init__(self, path, threads):
        self.command = ["llama-bench", "-m", path, "-t", threads, "-r", 1, "-p", 0, "-o", "json"]

    def seconds_per_token(self, prompt, steps):
        (result,) = json.loads(_run(*self.command, "-d", len(prompt), "-n", steps)[0])
        return 1 / result["avg_ts"]
