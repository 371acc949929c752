"""What the results must be, worked out the slow way with transformers' own model and tokenizer."""

import itertools

import pytest
import torch


def assert_same(ours, theirs, tolerance=1e-4):
    """Two lists of entities or of answers."""
    assert [{**item, "score": 0} for item in ours] == [{**item, "score": 0} for item in theirs]
    scores = [item["score"] for item in theirs]
    assert [item["score"] for item in ours] == pytest.approx(scores, abs=tolerance)


@torch.no_grad()
def answer(model, tokenizer, question, context, **options):
    """Tries every span of every window. transformers itself no longer has this pipeline."""
    length = options.get("max_seq_len", min(tokenizer.model_max_length, 384))
    windows = tokenizer(
        question,
        context,
        truncation="only_second",
        max_length=length,
        stride=options.get("doc_stride", min(length // 2, 128)),
        return_overflowing_tokens=True,
    )
    aligned, found, nulls = options.get("align_to_words", True), {}, []
    for row, window in enumerate(windows.encodings):
        inputs = {name: torch.tensor([windows[name][row]]) for name in tokenizer.model_input_names}
        inside = [i for i, sequence in enumerate(window.sequence_ids) if sequence == 1]
        starts, ends = (
            dict(zip([0, *inside], logits[0, [0, *inside]].softmax(0).tolist(), strict=True))
            for logits in model(**inputs).to_tuple()
        )
        nulls.append(starts[0] * ends[0])
        spans = [
            (starts[i] * ends[j], i, j)
            for i, j in itertools.combinations_with_replacement(inside, 2)
            if j - i < options.get("max_answer_len", 15)
        ]
        for score, i, j in sorted(spans, reverse=True)[: 12 if aligned else 1]:
            first, last = (
                window.word_to_chars(window.word_ids[k], 1) if aligned else window.offsets[k]
                for k in (i, j)
            )
            text = context[first[0] : last[1]]
            new = {"answer": text, "score": 0, "start": first[0], "end": last[1]}
            found.setdefault(text.lower(), new)["score"] += score
    if options.get("handle_impossible_answer"):
        found[None] = {"answer": "", "score": min(nulls), "start": 0, "end": 0}
    return max(found.values(), key=lambda item: item["score"])


@torch.no_grad()
def tags_of_first_pieces(model, tokenizer, words):
    encoded = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    best = model(**encoded).logits[0].argmax(1).tolist()
    return [model.config.id2label[best[encoded.word_to_tokens(i).start]] for i in range(len(words))]
