"""Speed, as ratios to a peer that is measured in the same run. See docs/performance.md."""
