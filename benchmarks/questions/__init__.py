"""The speed of CLEVR's question stage, beside PyTorch."""
