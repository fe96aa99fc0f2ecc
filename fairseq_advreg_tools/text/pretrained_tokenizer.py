"""The tokenizer of a pretrained BERT, ALBERT or XLM-R model, for `--source-tokenizer`."""

from pathlib import Path
from types import ModuleType
from typing import Any

from fairseq_advreg_tools.errors import PretrainedModelError

MODEL_TYPES = ("bert", "albert", "xlm-roberta")
# The first four entries of every fairseq dictionary.
_SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")


class SourceTokenizer:
    """Segments source sentences with the tokenizer of the model or directory `name`.

    Attributes:
        symbols: The source dictionary in index order. It is the complete vocabulary, because the encoder
            also has embeddings for subwords that the training set lacks.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._tokenizer = load_tokenizer(name)
        self.symbols = list(get_symbol_ids(self._tokenizer))
        self._subwords = set(self.symbols) - set(_SPECIAL_SYMBOLS)

    def segment(self, sentence: str) -> str:
        """Return the subwords of a raw sentence, separated by spaces."""
        # ALBERT tokenizes a literal <pad> as one subword, which fairseq would treat as padding.
        subwords = self._tokenizer.tokenize(sentence)
        return " ".join(subword if subword in self._subwords else "<unk>" for subword in subwords)

    def save(self, directory: Path) -> None:
        """Save the tokenizer with the model's config, which `load_tokenizer` requires."""
        try:
            self._tokenizer.save_pretrained(directory)
        except Exception as error:  # `tokenizers` reports a full disk as a bare Exception.
            raise OSError(error) from error
        load_pretrained("AutoConfig", self._name).save_pretrained(directory)


def load_tokenizer(name: str) -> Any:
    """Load the `transformers` tokenizer of a supported model, or raise PretrainedModelError."""
    check_model_type(load_pretrained("AutoConfig", name).model_type, name)
    tokenizer = load_pretrained("AutoTokenizer", name)
    # Without tokenizer files, transformers returns a tokenizer that has only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise PretrainedModelError(f"{name} has no tokenizer: save one in the model's directory")
    return tokenizer


def get_symbol_ids(tokenizer: Any) -> dict[str, int]:
    """Map each symbol of the fairseq source dictionary, in index order, to its id in `tokenizer`."""
    special_ids = (
        tokenizer.cls_token_id,
        tokenizer.pad_token_id,
        tokenizer.sep_token_id,
        tokenizer.unk_token_id,
    )
    ids = dict(zip(_SPECIAL_SYMBOLS, special_ids, strict=True))
    for subword, index in sorted(tokenizer.get_vocab().items(), key=lambda item: item[1]):
        # A fairseq dictionary cannot store whitespace in a symbol, and the tokenizers split on it anyway.
        if index != tokenizer.unk_token_id and subword.split() == [subword]:
            ids.setdefault(subword, index)
    return ids


def check_model_type(model_type: str | None, name: str) -> None:
    """Raise PretrainedModelError unless `model_type`, that of the model `name`, is in `MODEL_TYPES`."""
    if model_type not in MODEL_TYPES:
        raise PretrainedModelError(
            f"{name} is a {model_type} model; only BERT, ALBERT and XLM-R are supported"
        )


def load_pretrained(auto_class: str, name: str, **options: object) -> Any:
    """Call `transformers.<auto_class>.from_pretrained` without remote code, or raise PretrainedModelError."""
    loader = getattr(import_transformers(), auto_class)
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # huggingface_hub, tokenizers and safetensors share no narrower class.
        raise PretrainedModelError(f"cannot load {name}: {' '.join(str(error).split())}") from None


def import_transformers() -> ModuleType:
    """Import the optional `transformers` package, or raise PretrainedModelError."""
    try:
        import transformers
    except ImportError:
        raise PretrainedModelError(
            "a pretrained encoder needs transformers: pip install 'transformers>=5'"
        ) from None
    return transformers
