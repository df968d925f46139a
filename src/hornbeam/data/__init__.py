"""From the tables that users hold to the bins that engines sweep."""
