"""The document program: it reads, draws, computes and checks files in a process of its own."""
