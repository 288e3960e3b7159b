"""What a gateway keeps on disk: outbox, history, evidence and models."""
