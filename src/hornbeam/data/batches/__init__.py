"""Tables that are never seen whole: they come in batches, or several workers share them."""
