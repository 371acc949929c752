"""Forty architectures of transformers, made small. docs/sweep.md says how they were chosen."""

from typing import Any

from benchmarks.sweep.architectures import Architecture
from benchmarks.sweep.transformers_source import VOCABULARY, TransformersModel

WIDTH = 32
# The default range suits wide models. Here it would leave experts and embeddings without effect.
BLOCKS = {
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": WIDTH**-0.5,
}
TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
TEXT = {**BLOCKS, **TOKENS, "max_position_embeddings": 64}
GROUPED = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
PATCHES = {**BLOCKS, "image_size": 64, "patch_size": 16}
BOTH_STACKS = {
    "d_model": WIDTH,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 2 * WIDTH for side in ("encoder", "decoder")},
}
TRANSLATOR = {**BOTH_STACKS, **TOKENS, "decoder_start_token_id": 2, "init_std": WIDTH**-0.5}
STAGES = {"embedding_size": 16, "hidden_sizes": [16, 32, 48, 64], "depths": [1, 2, 1, 1]}
WAVES = {
    **BLOCKS,
    "conv_dim": [16] * 7,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
CLASSES = {"num_labels": 20}
IMAGE_TOKEN, IMAGE_START = 98, 97

SENTENCES = {"input_ids": ("batch", "length"), "attention_mask": ("batch", "length")}
SO_FAR = {"decoder_input_ids": ("batch", "target")}
IMAGE = {"pixel_values": (1, 3, 64, 64)}
PROMPT = {"input_ids": (1, 24), "attention_mask": (1, 24)}
SOUND = {"input_values": (1, 4000)}


def text(cls: str, base: dict[str, Any] = TEXT, **config: Any) -> TransformersModel:
    return TransformersModel(cls, {**base, **config}, SENTENCES)


def translator(cls: str, base: dict[str, Any] = TRANSLATOR, **config: Any) -> TransformersModel:
    return TransformersModel(cls, {**base, **config}, {**SENTENCES, **SO_FAR})


def vision(cls: str, base: dict[str, Any], **config: Any) -> TransformersModel:
    return TransformersModel(cls, {**base, **CLASSES, **config}, IMAGE)


def detector(cls: str, stages: list[int], **config: Any) -> TransformersModel:
    backbone = {"model_type": config.pop("backbone"), **STAGES, "out_indices": stages}
    config = {**BOTH_STACKS, **CLASSES, "backbone_config": backbone, "num_queries": 10, **config}
    return TransformersModel(
        cls, config, {"pixel_values": (1, 3, 96, 128)}, ["logits", "pred_boxes"]
    )


def two_towers(cls: str, **config: Any) -> TransformersModel:
    config = {"text_config": TEXT, "vision_config": PATCHES, **config}
    return TransformersModel(cls, config, {**SENTENCES, **IMAGE})


MODELS = {
    # Text encoders
    "bert": text("BertForMaskedLM"),
    "distilbert": text("DistilBertForSequenceClassification", hidden_dim=64, **CLASSES),
    "roberta": text("RobertaForQuestionAnswering"),
    "xlm-roberta": text("XLMRobertaForTokenClassification", **CLASSES),
    "mpnet": text("MPNetModel"),
    "deberta-v2": text(
        "DebertaV2ForSequenceClassification",
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        share_att_key=True,
        position_biased_input=False,
        pooler_hidden_size=WIDTH,
        **CLASSES,
    ),
    "electra": text("ElectraForPreTraining", embedding_size=16),
    "albert": text("AlbertForMaskedLM", embedding_size=16),
    "modernbert": text("ModernBertForMaskedLM", local_attention=8, cls_token_id=0, sep_token_id=2),
    # Decoders
    "gpt2": text("GPT2LMHeadModel"),
    "opt": text("OPTForCausalLM", ffn_dim=64, word_embed_proj_dim=WIDTH, init_std=WIDTH**-0.5),
    "gpt_neox": text("GPTNeoXForCausalLM"),
    "llama": text("LlamaForCausalLM", GROUPED),
    "mistral": text("MistralForCausalLM", GROUPED, sliding_window=8),
    "qwen2": text("Qwen2ForCausalLM", GROUPED),
    "qwen3": text("Qwen3ForCausalLM", GROUPED),
    "qwen3_moe": text(
        "Qwen3MoeForCausalLM",
        GROUPED,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=16,
    ),
    "gemma3_text": text(
        "Gemma3ForCausalLM",
        GROUPED,
        sliding_window=8,
        layer_types=["sliding_attention", "full_attention"],
        query_pre_attn_scalar=8,
    ),
    "phi3": text("Phi3ForCausalLM", num_key_value_heads=2),
    # Encoder-decoders
    "t5": translator(
        "T5ForConditionalGeneration",
        TOKENS,
        d_model=WIDTH,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
        feed_forward_proj="gated-gelu",
    ),
    "bart": translator("BartForConditionalGeneration"),
    "marian": translator("MarianMTModel", decoder_vocab_size=VOCABULARY, scale_embedding=True),
    "m2m_100": translator("M2M100ForConditionalGeneration"),
    # Vision
    "vit": vision("ViTForImageClassification", PATCHES),
    "dinov2": vision("Dinov2Model", PATCHES, image_size=96),
    "swin": vision(
        "SwinForImageClassification",
        {"image_size": 64, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4]},
    ),
    "resnet": vision("ResNetForImageClassification", STAGES),
    "segformer": vision(
        "SegformerForSemanticSegmentation",
        {"hidden_sizes": [16, 32, 40, 64], "depths": [1] * 4, "decoder_hidden_size": WIDTH},
    ),
    "depth_anything": vision(
        "DepthAnythingForDepthEstimation",
        {"patch_size": 16, "reassemble_hidden_size": WIDTH, "fusion_hidden_size": 16},
        neck_hidden_sizes=[8, 16, 24, 32],
        backbone_config={
            **PATCHES,
            "model_type": "dinov2",
            "num_hidden_layers": 4,
            "out_indices": [1, 2, 3, 4],
            "reshape_hidden_states": False,
        },
    ),
    "detr": detector(
        "DetrForObjectDetection", [4], backbone="resnet", init_std=1.0, encoder_layers=1
    ),
    "rt_detr": detector(
        "RTDetrForObjectDetection",
        [2, 3, 4],
        backbone="rt_detr_resnet",
        encoder_hidden_dim=WIDTH,
        encoder_in_channels=[32, 48, 64],
        decoder_in_channels=[WIDTH] * 3,
    ),
    # Audio
    "whisper": TransformersModel(
        "WhisperForConditionalGeneration",
        {**TRANSLATOR, "max_source_positions": 50, "begin_suppress_tokens": None},
        {"input_features": ("batch", 80, 100), **SO_FAR},
    ),
    "wav2vec2": TransformersModel("Wav2Vec2ForCTC", WAVES, SOUND),
    "wavlm": TransformersModel("WavLMModel", WAVES, SOUND),
    "audio-spectrogram-transformer": TransformersModel(
        "ASTForAudioClassification",
        {**BLOCKS, **CLASSES, "max_length": 64, "num_mel_bins": 48},
        {"input_values": (1, 64, 48)},
    ),
    # Multimodal
    "clip": two_towers("CLIPModel", projection_dim=WIDTH),
    "siglip": two_towers("SiglipModel"),
    "blip": TransformersModel(
        "BlipForConditionalGeneration",
        {"text_config": {**TEXT, "sep_token_id": 2}, "vision_config": PATCHES},
        {**IMAGE, **PROMPT},
    ),
    "llava": TransformersModel(
        "LlavaForConditionalGeneration",
        {
            "text_config": {**GROUPED, "model_type": "llama"},
            "vision_config": {**PATCHES, "model_type": "clip_vision_model"},
            "image_token_index": IMAGE_TOKEN,
            "vision_feature_layer": -1,
        },
        {**PROMPT, **IMAGE},
        prefixes={"input_ids": [0] + [IMAGE_TOKEN] * 16},
    ),
    "qwen2_5_vl": TransformersModel(
        "Qwen2_5_VLForConditionalGeneration",
        {
            "text_config": {
                **GROUPED,
                "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]},
            },
            "vision_config": {
                "depth": 2,
                "hidden_size": WIDTH,
                "intermediate_size": 64,
                "num_heads": 4,
                "out_hidden_size": WIDTH,
                "patch_size": 4,
                "window_size": 16,
                "fullatt_block_indexes": [1],
            },
            "image_token_id": IMAGE_TOKEN,
            "vision_start_token_id": IMAGE_START,
        },
        {
            **PROMPT,
            "pixel_values": (48, 96),
            "image_grid_thw": (1, 3),
            "mm_token_type_ids": (1, 24),
        },
        ["logits"],
        prefixes={
            "input_ids": [IMAGE_START] + [IMAGE_TOKEN] * 12,
            "image_grid_thw": [1, 6, 8],
            "mm_token_type_ids": [0] + [1] * 12,
        },
    ),
}


def architectures() -> dict[str, Architecture]:
    return {f"transformers/{name}": model for name, model in MODELS.items()}
