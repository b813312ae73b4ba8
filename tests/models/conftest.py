import numpy as np
import pytest
import tokenizers
import torch
import transformers

WORDS = ["[PAD]", "[UNK]", "[MASK]", "[SEP]", "the", "a", "good", "bad", "cat", "dog", "very"]
WORDS += ["is", "are", "was", "were", "user", "reply"]


class Language:
    """A tokenizer, small random models for it, and pairs of texts of many lengths."""

    def __init__(self):
        inner = tokenizers.Tokenizer(
            tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]")
        )
        inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        inner.post_processor = tokenizers.processors.TemplateProcessing(
            "$A", "$A [SEP] $B:1", [("[SEP]", 3)]
        )
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=inner,
            pad_token="[PAD]",
            unk_token="[UNK]",
            mask_token="[MASK]",
            model_input_names=["input_ids", "token_type_ids", "attention_mask"],
            chat_template="{% for m in messages %}user {{ m.content }} {% endfor %}"
            "{% if add_generation_prompt %}reply{% endif %}",
        )
        rng = np.random.default_rng(0)
        around = [
            [" ".join(rng.choice(WORDS[4:8], n)) for n in rng.integers(1, 4, 2)] for _ in range(20)
        ]
        self.texts = [f"{start} {pet} {end}" for start, end in around for pet in ("cat", "dog")]
        self.concepts = {"pet": ["cat", "dog"] * 20}
        self.pairs = np.arange(40).reshape(-1, 2)

    def model(self, name, **settings):
        kind = getattr(transformers, name)
        sizes = {"vocab_size": len(WORDS), "hidden_size": 16, "num_hidden_layers": 2}
        sizes |= {"num_attention_heads": 2, "initializer_range": 0.5, "pad_token_id": 0}
        sizes |= {"bos_token_id": 1, "eos_token_id": 1}
        if name.startswith("T5"):
            sizes |= {"d_kv": 8, "d_ff": 16, "decoder_start_token_id": 0, "num_decoder_layers": 1}
        elif not name.startswith("GPT2"):
            sizes |= {"intermediate_size": 16}
        torch.manual_seed(0)
        return kind(kind.config_class(**sizes | settings)).eval()

    def ids(self, *texts):
        return self.tokenizer(*texts, return_tensors="pt")

    @torch.no_grad()
    def continuation(self, model, text, answer):
        """The log-probability of an answer, by the model's own loss."""
        wanted = self.ids(answer).input_ids
        if model.config.is_encoder_decoder:
            loss = model(self.ids(text).input_ids, labels=wanted).loss
        else:
            ids = self.ids(f"{text} {answer}").input_ids
            asked = torch.arange(ids.shape[1]) >= ids.shape[1] - wanted.shape[1]
            loss = model(ids, labels=torch.where(asked, ids, -100)).loss
        return -float(loss) * wanted.shape[1]


@pytest.fixture(scope="session")
def language():
    return Language()
