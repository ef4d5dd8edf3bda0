"""Labels, causes, advice and units. Each is worded once, for terminals, pages and messages alike."""
