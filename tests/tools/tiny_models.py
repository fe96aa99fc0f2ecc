"""Randomly initialized BERT, ALBERT and XLM-R models, saved with their heads and tokenizers."""

import string

import torch
import transformers

POSITIONS = 64
PIECES = [*string.ascii_lowercase, ".", "an", "ka", "me"]


def save_tiny_model(model_type, directory, subwords=PIECES):
    if model_type == "bert":
        symbols = ["[PAD]", "[unused1]", "D", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "#", *subwords]
        symbols += [f"##{subword}" for subword in subwords]
        vocabulary = {symbol: index for index, symbol in enumerate(symbols)}
        tokenizer = transformers.BertTokenizer(vocabulary, do_lower_case=False)
    else:
        tokenizer_class, special = {
            "albert": (transformers.AlbertTokenizer, "<pad> <unk> [CLS] [SEP] [MASK]"),
            "xlm-roberta": (transformers.XLMRobertaTokenizer, "<s> <pad> </s> <unk> <mask>"),
        }[model_type]
        symbols = [*special.split(), "▁", *subwords, *(f"▁{subword}" for subword in subwords)]
        tokenizer = tokenizer_class([(symbol, -1.0) for symbol in symbols])
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=len(symbols),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=24,
        max_position_embeddings=POSITIONS,
        hidden_dropout_prob=0.2,
        initializer_range=0.3,
        **({"embedding_size": 8} if model_type == "albert" else {}),
    )
    torch.manual_seed(3)
    transformers.AutoModelForPreTraining.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory
