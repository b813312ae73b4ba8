"""The speed of CLEVR's question stage, beside a plain PyTorch version."""
