"""Model bundles and the interpreters that run them."""
