import dataclasses

import numpy as np
import pytest
import torch


@dataclasses.dataclass
class Mixed:
    """Vectors that add a cause, a bystander that agrees with it in 90%, and an unnamed factor."""

    x: np.ndarray
    cause: np.ndarray
    bystander: np.ndarray
    unnamed: np.ndarray
    axes: np.ndarray

    @classmethod
    def draw(cls, rng, rows=2000):
        cause, unnamed = rng.integers(2, size=(2, rows))
        bystander = cause ^ (rng.random(rows) < 0.1)
        axes = np.linalg.qr(rng.normal(size=(12, 3))).Q.T
        x = (np.c_[cause, bystander, unnamed] * 2 - 1) @ axes + 0.1 * rng.normal(size=(rows, 12))
        return cls(x.astype(np.float32), cause, bystander, unnamed, axes.astype(np.float32))

    @property
    def concepts(self):
        return {"cause": self.cause, "bystander": self.bystander}

    def function(self, batch):
        return 4 * batch @ self.axes[0]

    def edit(self, x, name, values):
        place = list(self.concepts).index(name)
        return x + (2 * (values - self.concepts[name]))[:, None].astype("f4") * self.axes[[place]]

    def network(self):
        """Its hidden layers hold all three factors, and its output reads the cause alone."""
        layers = [torch.nn.Linear(12, 6), torch.nn.ReLU(), torch.nn.Linear(6, 2)]
        with torch.no_grad():
            layers[0].weight[:] = torch.tensor(np.r_[self.axes, -self.axes])
            layers[2].weight[:] = 4 * torch.eye(6)[[3, 0]]
            layers[0].bias[:], layers[2].bias[:] = 0, 0
        return torch.nn.Sequential(*layers).eval()


@pytest.fixture(scope="session")
def mixed():
    return Mixed.draw(np.random.default_rng(5))


@pytest.fixture
def draw_mixed():
    return Mixed.draw


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Folders with a small random BERT classifier and a GPT-2, and texts for them."""
    import tokenizers
    import transformers

    words = ["[PAD]", "[UNK]", "the", "a", "good", "bad", "cat", "dog", "very", "is", "are", "<b>"]
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="[PAD]", unk_token="[UNK]"
    )
    sizes = {"vocab_size": len(words), "hidden_size": 16, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "max_position_embeddings": 16, "initializer_range": 0.5}
    torch.manual_seed(0)
    models = {
        "bert": transformers.BertForSequenceClassification(
            transformers.BertConfig(intermediate_size=16, id2label={0: "no", 1: "yes"}, **sizes)
        ),
        "gpt": transformers.GPT2LMHeadModel(
            transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)
        ),
    }
    folder = tmp_path_factory.mktemp("models")
    for name, model in models.items():
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    rng = np.random.default_rng(1)
    concepts = {"mood": rng.choice(["good", "bad"], 120), "pet": rng.choice(["cat", "dog"], 120)}
    tails = rng.choice(["is", "is very", "<b> is a"], 120)

    def texts(**changed):
        rows = zip(*(concepts | changed).values(), tails, strict=True)
        return [f"the {mood} {pet} {tail}" for mood, pet, tail in rows]

    return folder, concepts, texts
