"""Source training with attention abandonment."""
