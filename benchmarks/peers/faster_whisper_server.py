"""faster-whisper in int8, greedy. It runs in its own environment, so it imports nothing of ours.

Its arguments are the model, the threads, an .npz of clips and the language. It prints its version,
and then answers each clip's name on a line with a line of JSON.
"""

import json
import sys
import time
from pathlib import Path

import faster_whisper
import numpy as np


def main(name, threads, clips, language):
    folder = name if Path(name).is_dir() else faster_whisper.download_model(name)
    model = faster_whisper.WhisperModel(
        folder, "cpu", compute_type="int8", cpu_threads=int(threads)
    )
    clips = dict(np.load(clips))
    print(json.dumps(faster_whisper.__version__), flush=True)
    for line in sys.stdin:
        wall, cpu = time.perf_counter(), time.process_time()
        segments, _ = model.transcribe(
            clips[line.strip()],
            language=language or None,
            beam_size=1,
            temperature=0,
            without_timestamps=True,
            condition_on_previous_text=False,
            no_speech_threshold=None,
        )
        text = "".join(segment.text for segment in segments)
        print(json.dumps([text, time.perf_counter() - wall, time.process_time() - cpu]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
