"""The best policy within limits on some metrics, and the trade-off between one and the reward."""
