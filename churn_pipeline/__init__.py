"""From raw customer history to a monthly call list ranked by expected profit."""
