"""A grid of images as Funnel decodes them, which reveals wrong labels, crops and colours before a sweep."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from funnel.data.dataset import Dataset

IMAGES_PER_CLASS = 10
MAX_ROWS = 100
MAX_CAPTION_LENGTH = 48
CELL_PIXELS, GAP_PIXELS = 64, 4


def write_contact_sheet(dataset: Dataset, path: Path) -> None:
    """Write a PNG with a captioned row of training images for each class of each secret."""
    rows = []
    for secret, labels in zip(dataset.secrets, dataset.train.labels.T, strict=True):
        for class_index, class_name in enumerate(secret.classes[: MAX_ROWS // len(dataset.secrets) + 1]):
            caption = f"{secret.name}: {class_name}"
            caption = caption if len(caption) <= MAX_CAPTION_LENGTH else f"{caption[: MAX_CAPTION_LENGTH - 3]}..."
            rows.append((caption, np.flatnonzero(labels == class_index)[:IMAGES_PER_CLASS]))
    if omitted_count := sum(len(secret.classes) for secret in dataset.secrets) - len(rows):
        rows.append((f"and {omitted_count:,} more classes", np.arange(0)))

    font = ImageFont.load_default(14)
    left = round(max(font.getlength(caption) for caption, _ in rows)) + 4 * GAP_PIXELS
    stride = CELL_PIXELS + GAP_PIXELS
    sheet = Image.new("RGB", (left + IMAGES_PER_CLASS * stride, GAP_PIXELS + len(rows) * stride), "white")
    draw = ImageDraw.Draw(sheet)
    for row_index, (caption, image_indices) in enumerate(rows):
        top = GAP_PIXELS + row_index * stride
        draw.text((2 * GAP_PIXELS, top + CELL_PIXELS // 2), caption, "black", font, anchor="lm")
        for column_index, pixels in enumerate(dataset.train.images[image_indices]):
            image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
            resampling = Image.Resampling.NEAREST if max(image.size) <= CELL_PIXELS else Image.Resampling.BICUBIC
            thumbnail = ImageOps.contain(image, (CELL_PIXELS, CELL_PIXELS), resampling)
            sheet.paste(thumbnail, (left + column_index * stride, top))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path, "PNG")
