"""Tokenizer files, their conversion, the chat template and the end tokens."""
