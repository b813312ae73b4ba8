"""The 400 Olivetti faces (AT&T Laboratories Cambridge), and their embeddings."""

import zipfile
from pathlib import Path

import numpy as np
from sklearn.datasets import fetch_olivetti_faces

EMBEDDER = "facebook/dinov2-small"


def load(folder: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Images of bytes [n, 64, 64] and each one's subject, from a folder or from scikit-learn."""
    path = None if folder is None else folder / "olivetti" / "olivetti.npz"
    try:
        if path is None:
            fetched = fetch_olivetti_faces()
            return np.round(255 * fetched.images).astype(np.uint8), fetched.target
        with path.open("rb") as file:
            arrays = np.lib.npyio.NpzFile(file)
            images, subject = arrays["images"], arrays["subject"]
        if images.dtype != np.uint8 or images.shape != (*subject.shape, 64, 64):
            raise ValueError(f"its images are {images.dtype} of shape {images.shape}")
        if np.unique(subject, return_counts=True)[1].min() < 5:
            raise ValueError("a subject has under 5 images")
        return images, subject
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise OSError(
            f"Cannot read {path or 'the faces through scikit-learn'}: {error}. With --data DIR, "
            "DIR/olivetti/olivetti.npz must hold 'images', uint8 [400, 64, 64], and 'subject'."
        ) from error


def read_embeddings(path: Path, rows: int) -> np.ndarray:
    """A user's own, from a .npy file."""
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file)
    except ValueError as error:
        raise OSError(f"{path} is not a whole .npy file of numbers: {error}") from error
    if array.ndim != 2 or len(array) != rows or array.dtype.kind not in "fiu":
        raise ValueError(
            f"{path} must hold a row of numbers for each of the {rows} faces, in their order, not "
            f"{array.dtype} of shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{path} holds NaN or infinity.")
    return array


def embed(images: np.ndarray) -> np.ndarray:
    """DINOv2's class token for each image, [n, 384]. The model comes from Hugging Face."""
    try:
        import torch
        from transformers import AutoImageProcessor, AutoModel
    except ImportError as error:
        raise ImportError(
            f"{EMBEDDER} needs an extra: run pip install '.[embeddings]' in pij's folder. Or pass "
            "--embeddings."
        ) from error
    processor = AutoImageProcessor.from_pretrained(EMBEDDER)
    model, parts = AutoModel.from_pretrained(EMBEDDER).eval(), []
    for batch in np.array_split(np.repeat(images[..., None], 3, axis=-1), -(-len(images) // 20)):
        # The faces are cropped tightly already.
        inputs = processor(list(batch), size={"shortest_edge": 224}, return_tensors="pt")
        with torch.inference_mode():
            parts.append(model(**inputs).pooler_output.numpy())
    return np.concatenate(parts)
