"""Export, and the final proof."""
