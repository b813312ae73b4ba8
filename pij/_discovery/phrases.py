"""How well images match some phrases, by an image-text model on this machine."""

from collections.abc import Sequence

import numpy as np
from tqdm.auto import tqdm

from pij._base.extras import require
from pij._discovery import regions
from pij._discovery.arguments import Given

MATCHER = "google/siglip-base-patch16-224"  # SigLIP (Zhai et al. 2023), under Apache 2.0.
_BATCH = 16


def matches(given: Given, phrases: Sequence[str], name: str | None) -> dict[str, np.ndarray]:
    """For each phrase, each image's cosine less its mean over the phrases, standardised."""
    every = [images for seen in given.seen.values() for images in seen.images.values()]
    if not every or isinstance(phrases, str) or not len(phrases):
        raise ValueError("phrases= must be a list of texts, and needs images in rest or describe.")
    torch, *_ = [require(one, "phrases") for one in ("torch", "transformers", "sentencepiece")]
    images, name = every[0], name or MATCHER
    from pij._models import hub

    model, processor = hub.pretrained(name, "AutoModel"), hub.processor_of(name)
    if not hasattr(model, "get_text_features"):
        raise ValueError(f"'{name}' does not match images with texts, as CLIP and SigLIP do.")
    tokens = hub.tokenizer_of(name)(
        [*map(str, phrases)], padding="max_length", truncation=True, return_tensors="pt"
    )
    ends, parts = (float(images.min()), float(images.max())), []
    with torch.no_grad():
        texts = model.get_text_features(**tokens.to(model.device)).pooler_output
        for first in tqdm(range(0, len(images), _BATCH), "Matching", leave=False, disable=None):
            some = regions.as_bytes(images[first : first + _BATCH], *ends)
            pixels = processor([*some], input_data_format="channels_last", return_tensors="pt")
            vectors = model.get_image_features(**pixels.to(model.device)).pooler_output
            parts.append(torch.cosine_similarity(vectors[:, None], texts[None], -1).float().cpu())
    scores = np.concatenate(parts)
    scores -= scores.mean(axis=1, keepdims=True) if len(phrases) > 1 else 0
    scores = (scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-12)
    return {
        f"the match with “{phrase}”": one for phrase, one in zip(phrases, scores.T, strict=True)
    }
