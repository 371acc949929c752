"""Small detectors that learn to find coloured rectangles in seconds, and pictures to show them."""

import functools
import json

import numpy as np
import torch
import torchvision
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, ssdlite

NAMES = ["red", "green", "blue"]
SIDE, STRIDE = 64, 8


def picture(seed, size=None):
    """An image with one rectangle in each half, and its target. The classes count from 0."""
    rng = np.random.default_rng(seed)
    width, height = size or (int(rng.integers(96, 129)), int(rng.integers(80, 129)))
    image = Image.fromarray(rng.integers(90, 140, (height, width, 3), dtype=np.uint8))
    boxes, labels = [], rng.integers(0, 3, 2)
    for half, label in enumerate(labels):
        across, down = (rng.uniform(0.27, 0.45, 2) * (width, height)).astype(int)
        left = half * width // 2 + rng.integers(0, width // 2 - across)
        top = rng.integers(0, height - down)
        boxes.append([left, top, left + across, top + down])
        colour = tuple(230 if channel == label else 30 for channel in range(3))
        ImageDraw.Draw(image).rectangle([left, top, left + across - 1, top + down - 1], colour)
    return image, {"boxes": np.array(boxes, np.float32), "labels": labels}


def tensor_sample(seed, first=0):
    image, target = picture(seed, (SIDE, SIDE))
    pixels = torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255
    labels = torch.tensor(target["labels"]) + first
    return pixels, {"boxes": torch.tensor(target["boxes"]), "labels": labels}


def tensors(count, first=0):
    return [tensor_sample(10_000 + seed, first) for seed in range(count)]


def pictures(count):
    return [picture(20_000 + seed) for seed in range(count)]


def write_coco(folder, count):
    """The categories' ids are not the models' class indices."""
    (folder / "images").mkdir(parents=True)
    categories = [{"id": 9 - index, "name": name} for index, name in enumerate(NAMES)]
    images, annotations = [], []
    for id, (image, target) in enumerate(pictures(count), 1):
        image.save(folder / "images" / f"{id}.png")
        size = {"width": image.width, "height": image.height}
        images.append({"id": id, "file_name": f"{id}.png", **size})
        for (left, top, right, bottom), label in zip(*target.values(), strict=True):
            box = [float(side) for side in (left, top, right - left, bottom - top)]
            ids = {"id": len(annotations) + 1, "image_id": id, "category_id": 9 - int(label)}
            annotations.append({**ids, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))
    return content


def backbone():
    widths, strides = (3, 16, 24, 32, 32, 32), (2, 2, 2, 1, 1)
    layers = map(torchvision.ops.Conv2dNormActivation, widths, widths[1:], [3] * 5, strides)
    body = nn.Sequential(*layers)
    body.out_channels = widths[-1]
    return body


class Yolo(nn.Module):
    """Gives [batch, 4 + classes, cells]: centres and sizes in pixels, and then probabilities."""

    def __init__(self):
        super().__init__()
        self.body, self.box, self.score = backbone(), nn.Conv2d(32, 4, 1), nn.Conv2d(32, 3, 1)
        steps = (torch.arange(SIDE // STRIDE) + 0.5) * STRIDE
        self.register_buffer("cells", torch.stack(torch.meshgrid(steps, steps, indexing="xy")))

    def forward(self, images):
        features = self.body(images)
        box = self.box(features) * STRIDE
        parts = [self.cells + box[:, :2], box[:, 2:] + 20, self.score(features).sigmoid()]
        return torch.cat(parts, 1).flatten(2)

    def loss(self, images, targets):
        output, cells = self(images), self.cells.flatten(1)
        boxes, labels = (torch.stack([t[key] for t in targets]) for key in ("boxes", "labels"))
        boxes = torchvision.ops.box_convert(boxes, "xyxy", "cxcywh")[..., None]
        inside = ((cells - boxes[:, :, :2]).abs() < 0.35 * boxes[:, :, 2:]).all(2).float()
        wanted = (functional.one_hot(labels, 3).mT.float() @ inside).clamp(max=1)
        misses = ((output[:, None, :4] - boxes).abs().mean(2) * inside).sum() / inside.sum()
        return 10 * functional.binary_cross_entropy(output[:, 4:], wanted) + misses / 4


class Decoded(Yolo):
    """Gives one image's scores, labels and boxes after NMS, as many as it finds."""

    def forward(self, images):
        rows = super().forward(images)[0].T
        scores, labels = rows[:, 4:].max(1)
        kept = scores > 0.05
        boxes = torchvision.ops.box_convert(rows[kept, :4], "cxcywh", "xyxy")
        best = torchvision.ops.nms(boxes, scores[kept], 0.5)
        return scores[kept][best], labels[kept][best], boxes[best]


def ssd_lite():
    """SSDLite's head, anchors and decoding, on a small backbone."""
    anchors = anchor_utils.DefaultBoxGenerator([[2]], scales=[0.3, 0.45])
    norm = functools.partial(nn.BatchNorm2d, eps=0.001)
    head = ssdlite.SSDLiteHead([32], anchors.num_anchors_per_location(), 4, norm)
    body = backbone()
    body.out_channels = [32]
    return detection.ssd.SSD(
        body, anchors, (SIDE, SIDE), 4, head=head, score_thresh=0.001, detections_per_img=300
    )


def faster_r_cnn():
    return detection.FasterRCNN(
        backbone(),
        min_size=SIDE,
        max_size=SIDE,
        rpn_anchor_generator=anchor_utils.AnchorGenerator(((24,),), ((1.0,),)),
        rpn_post_nms_top_n_train=16,
        rpn_post_nms_top_n_test=16,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 3, 2),
        box_head=faster_rcnn.TwoMLPHead(32 * 9, 64),
        box_predictor=faster_rcnn.FastRCNNPredictor(64, 4),
    )


def train(factory, steps):
    torch.manual_seed(0)
    model = factory().train()
    is_yolo = isinstance(model, Yolo)
    samples = [tensor_sample(seed, 0 if is_yolo else 1) for seed in range(400)]
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(steps):
        images, targets = zip(*(samples[i] for i in torch.randint(400, (8,))), strict=True)
        images = torch.stack(images)
        loss = model.loss(images, targets) if is_yolo else sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def model_entry(name, weights):
    """A recipe's `model`. torchvision's detectors count the background as class 0."""
    return {
        "uses": "python",
        "factory": f"{__file__}:{name}",
        "weights": str(weights),
        "inputs": [[1, 3, SIDE, SIDE]],
        "labels": NAMES if name in ("Yolo", "Decoded") else ["background", *NAMES],
        "task": {"uses": "object-detection", "layout": "yolo" if name == "Yolo" else "boxes"},
    }
