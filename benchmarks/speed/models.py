"""The models that are timed, and their inputs."""

import numpy as np

SENTENCE_LENGTH = 128


def _timm(name, pretrained=True):
    import timm
    import torch

    torch.manual_seed(0)
    module = timm.create_model(name, pretrained=pretrained)
    if not pretrained:
        # Fresh batch-norm statistics let activations fade to denormals, which are slow.
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
        with torch.no_grad():
            module.train()(torch.randn(2, 3, 224, 224))
    return module.eval()


def _classifier(architecture, name):
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, data, mask=None):
            extra = {} if mask is None else {"attention_mask": mask}
            return self.model(data, **extra).logits

    return Logits(getattr(transformers, architecture).from_pretrained(name)).eval()


MODELS = {
    "resnet18": lambda: _timm("resnet18.a1_in1k"),
    "resnet50": lambda: _timm("resnet50.a1_in1k"),
    "mobilenetv3": lambda: _timm("mobilenetv3_large_100", pretrained=False),
    "vit": lambda: _classifier("ViTForImageClassification", "google/vit-base-patch16-224"),
    "distilbert": lambda: _classifier(
        "DistilBertForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ),
}


def import_library(model):
    """So that importing is not counted as loading."""
    if model in ("vit", "distilbert"):
        import transformers.modeling_utils  # noqa: F401
    else:
        import timm  # noqa: F401


def inputs(model, batch, seed=0):
    """Seeded noise: no kernel's speed depends on what the picture shows."""
    rng = np.random.default_rng(seed)
    if model != "distilbert":
        return [rng.standard_normal((batch, 3, 224, 224), dtype=np.float32)]
    mask = np.ones((batch, SENTENCE_LENGTH), np.int64)
    mask[:, -8:] = 0  # With no padding at all, a tracer would drop the mask.
    return [rng.integers(1000, 30000, mask.shape), mask]
