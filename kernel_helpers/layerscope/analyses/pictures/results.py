"""Boxes and masks, drawn on the original photo."""

import numpy as np
from PIL import Image, ImageDraw

from layerscope.analyses.pictures.paint import colour_of, font, shrunk
from layerscope.core.decoded import Decoded
from layerscope.core.text import printable
from layerscope.inputs.letterbox import Placement

MASK_OPACITY = 150
LONGEST_CAPTION = 40


def draw_result(
    decoded: Decoded, photo: Image.Image, where: Placement, longest: int
) -> Image.Image:
    picture = shrunk(photo, longest)
    if decoded.mask is not None:
        colours = np.zeros((*decoded.mask.shape, 4), np.uint8)
        for number, label in decoded.mask_labels.items():
            colours[decoded.mask == number] = (*colour_of(label), MASK_OPACITY)
        layer = where.onto_original(Image.fromarray(colours), picture.size)
        picture.paste(layer, mask=layer)
    pen, size = ImageDraw.Draw(picture), max(max(picture.size) // 36, 11)
    for label, score, box in reversed(decoded.detections):
        x1, y1, x2, y2 = (side * picture.width / photo.width for side in box)
        left, top = min(x1, x2), min(y1, y2)
        pen.rectangle((left, top, max(x1, x2), max(y1, y2)), None, colour_of(label), size // 5)
        caption = f" {printable(label[:LONGEST_CAPTION])} {score:.2f} "
        width, height = pen.textlength(caption, font(size)), size * 1.3
        left, top = max(min(left, picture.width - width), 0), max(top - height, 0)
        pen.rectangle((left, top, left + width, top + height), colour_of(label))
        pen.text((left, top), caption, "white", font(size))
    return picture
