"""onnxruntime-genai, with the int4 file that its own builder makes."""

import json
import subprocess
import sys
import time

import numpy as np


def convert(saved, folder):
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    paths = ["-i", saved, "-o", folder, "-c", folder.with_name("genai-cache")]
    subprocess.run([*command, *paths], check=True, capture_output=True)


class Genai:
    def __init__(self, folder, threads):
        import onnxruntime_genai

        self.og, config = onnxruntime_genai, onnxruntime_genai.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model = self.og.Model(config)

    def _after(self, tokens, room):
        settings, longest = self.og.GeneratorParams(self.model), len(tokens) + room
        settings.set_search_options(max_length=longest, min_length=longest, do_sample=False)
        generator = self.og.Generator(self.model, settings)
        generator.append_tokens(np.array(tokens, np.int32))
        return generator

    def logits(self, tokens):
        return self._after(tokens, 1).get_output("logits")[0]

    def seconds_per_token(self, prompt, steps):
        generator = self._after(prompt, steps + 2)
        generator.generate_next_token()  # From the prompt's logits.
        start = time.perf_counter()
        for _ in range(steps):
            generator.generate_next_token()
        return (time.perf_counter() - start) / steps
